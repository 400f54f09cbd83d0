#include "health/search_state.h"

#include <algorithm>

namespace nccl_diag::health {

std::vector<int> SearchState::nodes_that_are(NodeStatus wanted) const {
    std::vector<int> nodes;
    for (int node = 0; node < search.nodes; ++node) {
        if (status[node] == wanted) nodes.push_back(node);
    }
    return nodes;
}

bool SearchState::cannot_start(int node) const {
    constexpr int max_failed_starts = 3;
    return latest[node].empty() && failed_starts[node] >= max_failed_starts;
}

SearchState::Record SearchState::record_of(int node) const {
    Record record;
    for (const auto& [partner, trial] : latest[node]) {
        ++(passed(trial) ? record.passes : record.failures);
        if (status[partner] == NodeStatus::good)
            ++(passed(trial) ? record.good_passes : record.good_failures);
    }
    return record;
}

void SearchState::mark_if_slow(Trial& trial) const {
    if (trial.outcome == Outcome::passed && trial.rate < search.slow_share * found.usual_rate)
        trial.outcome = Outcome::slow;
}

std::vector<Trial> SearchState::pair_with(const std::vector<int>& nodes, const std::vector<int>& partners,
                                          int turn) const {
    std::vector<Trial> round;
    std::vector<char> busy(partners.size());
    for (const int node : nodes) {
        if (cannot_start(node)) continue;
        const std::size_t start =
            (std::ranges::lower_bound(partners, node) - partners.begin()) + partners.size() * turn / 5;
        for (std::size_t step = 0; step < partners.size() && round.size() < partners.size(); ++step) {
            const std::size_t at = (start + step) % partners.size();
            if (busy[at] != 0 || tried(node, partners[at])) continue;
            busy[at] = 1;
            round.push_back({node, partners[at]});
            break;
        }
    }
    return round;
}

std::vector<Trial> SearchState::run(std::vector<Trial> round) {
    if (round.empty()) return round;
    ++found.rounds;
    for (Trial& trial : round)
        trial.round = found.rounds;
    runner(round);
    for (Trial& trial : round) {
        mark_if_slow(trial);
        if (trial.outcome == Outcome::not_started) {
            ++failed_starts[trial.one];
            ++failed_starts[trial.other];
        } else {
            latest[trial.one][trial.other] = latest[trial.other][trial.one] = found.trials.size();
        }
        found.trials.push_back(trial);
    }
    return round;
}

}  // namespace nccl_diag::health
