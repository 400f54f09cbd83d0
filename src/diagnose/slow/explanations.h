#pragma once

#include "diagnose/slow/rank_times.h"

// Why ranks or transfers are slow, as lines of evidence.
namespace nccl_diag {

struct Explanation {
    Details details;
    Details next;
    std::string place;
    bool lies_with_the_node = false;
};

/// Compares the ranks that are `late_by` in each step with the `others`.
Explanation explain_lateness(const JobView& job, const std::vector<RankTime>& late,
                             const std::vector<RankTime>& others, Seconds late_by, Seconds step);

/// The places at which the ranks' programs spend the most time, and the GPUs that are throttled.
Explanation explain_time(const JobView& job, const std::vector<RankTime>& ranks);

struct NetworkSigns {
    Details details;
    RankIds faulty;  ///< Nodes whose own adapters count errors, or that all the slow links share.
    RankIds link;    ///< The sender and the receiver, if just one link is slow.
};

/// What stands out in the counters and connections of these ranks' nodes.
NetworkSigns explain_transfers(const JobView& job, const std::vector<RankTime>& ranks);

}  // namespace nccl_diag
