#pragma once

#include <map>

#include "health/search.h"

namespace nccl_diag::health {

/// A node is `likely_bad` after its first few failures, and `bad` only once that is proved.
enum class NodeStatus { suspect, good, likely_bad, bad, grouped };

/// The trials of a search so far, and the status of each node.
struct SearchState {
    struct Record {
        int passes = 0, failures = 0;
        int good_passes = 0, good_failures = 0;  ///< With partners that are known to be good.
    };

    std::vector<int> nodes_that_are(NodeStatus wanted) const;
    bool is_good(int node) const { return status[node] == NodeStatus::good; }
    bool is_bad(int node) const { return status[node] == NodeStatus::bad; }
    bool has_bad_end(const Trial& trial) const { return is_bad(trial.one) || is_bad(trial.other); }
    bool passed(std::size_t trial) const { return found.trials[trial].outcome == Outcome::passed; }
    bool tried(int one, int other) const { return one == other || latest[one].contains(other); }
    /// Whether several of its trials have failed to start, and none has started.
    bool cannot_start(int node) const;
    Record record_of(int node) const;
    void mark_if_slow(Trial& trial) const;

    /// Pairs each of `nodes` with one of `partners` that it has not met, starting `turn` fifths of the way
    /// round.
    std::vector<Trial> pair_with(const std::vector<int>& nodes, const std::vector<int>& partners,
                                 int turn) const;

    /// Runs a round unless it is empty, and returns it with its results.
    std::vector<Trial> run(std::vector<Trial> round);

    const SearchOptions& search;
    const RoundRunner& runner;
    std::vector<NodeStatus> status = std::vector<NodeStatus>(search.nodes);
    /// For each node, its last trial with each partner, among those that started.
    std::vector<std::map<int, std::size_t>> latest = std::vector<std::map<int, std::size_t>>(search.nodes);
    std::vector<int> failed_starts = std::vector<int>(search.nodes);
    SearchResult found;
};

/// The last stage of a search, which tries each doubtful node and link until chance is ruled out. It leaves
/// no node `likely_bad`, and fills in the groups, the bad links and the unconfirmed failures.
void prove_faults(SearchState& state);

}  // namespace nccl_diag::health
