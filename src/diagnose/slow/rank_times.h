#pragma once

#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// What a profile shows of one rank, for one of the job's steps.
struct RankTime {
    ProcRef proc;
    const Profile* profile = nullptr;
    double scale = 1;    ///< Turns the times of its own steps into those of the job's.
    Seconds inside = 0;  ///< In NCCL's operations. The rank that the others wait for spends the least there.
    std::size_t steps = 0;
};

/// The ranks at one place in the job's pipelines, which all have the same work. Without pipelines, all ranks.
struct Stage {
    std::vector<RankTime> ranks;
    Seconds inside = 0;  ///< That of a usual rank. Of two halves, the one that waits.
    /// The standard deviation of a rank's time inside, less what is its habit and what all share in that
    /// step.
    Seconds noise = 0;
    /// By how much the last rank of a step comes after the others, apart from those that always do.
    Seconds uneven = 0;
};

/// The time for which a communicator's operations last once all their ranks have arrived.
struct Transfer {
    const Communicator* comm = nullptr;
    ProcRefs ranks;
    bool is_p2p = false;
    double bytes = 0;
    Seconds seconds = 0;
};

struct JobTimes {
    Seconds step = 0;
    bool on_gpu = false;
    std::vector<Stage> stages;        ///< None if fewer than two ranks were profiled.
    std::vector<Transfer> transfers;  ///< The longest first.

    std::vector<RankTime> ranks() const;
};

/// From the latest profiles, of the ranks that communicate with the one whose steps stand for the job's.
JobTimes job_times(const JobView& job);

/// The latest of the process's communicators whose serial ends in these bits; null if there is none.
const Communicator* communicator_by_low_bits(const Process& process, std::uint16_t serial);

}  // namespace nccl_diag
