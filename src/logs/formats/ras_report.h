#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "logs/assemble/parse_state.h"
#include "logs/input/values.h"

namespace nccl_diag::logs {

/// Collects one report of NCCL's RAS, text or JSON, and turns it into events.
struct RasReport {
    /// A rank, or those of a count that RAS does not list.
    struct Entry {
        LineLabels labels;
        std::uint64_t launched = 0;
        std::size_t ranks = 1;
        Quote quote;
    };
    enum class Section { other, missing, counts, errors, states };

    /// Call at the report's end. Leaves this ready for another.
    void finish(ParseState& parsed);

    bool open = false;
    bool timed_out = false;  ///< Some process did not answer in time.
    int gpus = 0;
    std::set<int> groups_of_whole_job;
    std::vector<Entry> missing;
    std::set<int> dead_pids;
    /// By communicator, then by function.
    std::map<std::string, std::map<std::string, std::vector<Entry>>> counts;

    Section section = Section::other;
    std::string communicator;
    bool whole_job = false;
    std::string function;
    std::int64_t left_to_list = 0;  ///< Of the missing ranks.
    std::string condition;          ///< Of the ranks listed next: an error or a state.
};

void read_ras_json(ParseState& parsed, Value report);

}  // namespace nccl_diag::logs
