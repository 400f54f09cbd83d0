#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "evidence/process.h"

// What changes in a rank all the time. It is a fifth of the size of the process and its communicators.
namespace nccl_diag {

struct TrackProgress {
    std::uint64_t count = 0;
    std::uint32_t digests_kept = 0;   ///< How many of the oldest digests stay.
    std::uint32_t digests_added = 0;  ///< How many follow them, taken from ProcessProgress::digests.
};

struct CommunicatorProgress {
    std::uint32_t serial = 0;
    Moment changed_at;
    std::uint64_t thread = 0;
    bool in_call = false;
    TrackProgress calls;
    TrackProgress launches;
    std::uint64_t started = 0;
    std::uint64_t running = 0;
    TimeInside time_inside;
    std::vector<PeerTraffic> peers;
    bool in_p2p = false;
    std::uint64_t p2p_ops = 0;
    std::uint64_t exchanges = 0;
    std::uint64_t replays = 0;
};

struct ProcessProgress {
    int pid = 0;
    Moment advanced_at;
    std::optional<Activity> activity;
    std::vector<CommunicatorProgress> communicators;  ///< Those that have changed.
    /// The new digests of all tracks. With a list for each, malloc takes a fifth of a large collector's time.
    std::vector<Digest> digests;
};

/// Communicators that `before` lacks are left out.
ProcessProgress progress_between(const Process& before, const Process& after);

/// `clock_offset` is added to the moments.
void apply_progress(const ProcessProgress& progress, Process& process, Seconds clock_offset = 0);

}  // namespace nccl_diag
