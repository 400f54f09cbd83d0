#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "host/processes.h"
#include "host/sockets.h"
#include "host/thread_wait.h"

namespace nccl_diag {

enum class ThreadRole {
    program,  ///< The main thread, or one that issues collectives.
    nccl,     ///< A service thread of NCCL's or PyTorch's.
    other,    ///< Any other thread, or a helper process. It may be a worker or a logger.
};

/// Running totals of one thread of a rank, or of one helper process, and what it sleeps on.
struct Usage {
    ThreadRole role = ThreadRole::other;
    int inner_tid = 0;  ///< As the process knows it; 0 for a helper.
    Moment started_at;
    Seconds cpu = 0;
    IoCounts io;
    std::uint64_t minor_faults = 0;
    std::uint64_t major_faults = 0;
    std::optional<RunCounts> runs;
    bool running = false;
    ThreadWait wait;          ///< While it runs, the one that it was last seen in.
    int samples_in_file = 0;  ///< How many samples in a row found it waiting for storage.
};

/// Running totals of a rank, at one moment.
struct UsageSample {
    Moment at;
    Moment advanced_at;          ///< When its communicators last changed.
    bool issuer_known = false;   ///< One of its threads is known to issue collectives.
    bool calls_refused = false;  ///< The kernel does not show us its threads' system calls.

    Seconds cpu = 0;         ///< With its threads that have ended.
    Seconds reaped_cpu = 0;  ///< Of the children that it has waited for.
    /// The whole process's bytes just before and just after its threads' were read.
    std::uint64_t bytes_before = 0;
    std::uint64_t bytes_after = 0;
    std::uint64_t nccl_log_bytes = 0;
    std::uint64_t log_bytes = 0;  ///< The offsets of its open files that are named as logs.

    std::map<int, Usage> threads;
    std::map<int, Usage> helpers;
    std::set<int> unrelated;  ///< Processes that were seen not to be its detached workers.
    std::map<std::uint64_t, TcpTraffic> sockets;  ///< Its own and its helpers', by inode.
    std::optional<std::uint64_t> verbs_bytes;
};

/// What a counter has gained; 0 if it went back.
template <typename Count>
double gain(Count before, Count after) {
    return after > before ? static_cast<double>(after - before) : 0;
}

/// The entry for `key`, or one at zero for what has only just appeared.
template <typename Key, typename Totals>
const Totals& totals_of(const std::map<Key, Totals>& all, const Key& key) {
    static const Totals none{};
    const auto found = all.find(key);
    return found != all.end() ? found->second : none;
}

inline double wakes_between(const Usage& before, const Usage& after) {
    return gain(before.runs.value_or(RunCounts{}).turns, after.runs.value_or(RunCounts{}).turns);
}

}  // namespace nccl_diag
