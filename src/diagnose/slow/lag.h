#pragma once

#include "diagnose/job_view.h"

namespace nccl_diag {

struct RankLag {
    std::optional<int> rank;
    const std::string* host = nullptr;
    Seconds lag =
        0;  ///< How much less than a usual rank it waits in a step, and so how much later it arrives.
};

struct Lags {
    std::vector<RankLag> ranks;  ///< Those that make steps.
    Seconds waiting = 0;         ///< What a rank waits for its peers in a step, on average.
};

/// By the GPUs' own times while a profile still holds. At other times only the hosts' waits are known, and
/// they show a rank whose host is late, but not one whose GPU is.
Lags lags_of(const Evidence& evidence);

/// Adds the present lags to the heat map, and their share of the `elapsed` time to the time spent waiting.
/// True if the map was full, and has dropped every other column.
bool record_lags(const Lags& lags, Seconds elapsed, Training& training);

/// Where the time since the job's first training step has gone.
struct TimeSplit {
    Seconds computing = 0;  ///< Transfers included.
    Seconds waiting = 0;
    Seconds stalled = 0;
};
TimeSplit time_split(const Evidence& evidence, const Training& training);

/// Each node with the largest lag of its ranks, the largest first.
std::vector<NodeLag> lags_by_node(const Lags& lags);

}  // namespace nccl_diag
