#pragma once

#include <set>

#include "agent/usage.h"

namespace nccl_diag {

/// The least that counts as work: a share of one core, and bytes in a second.
inline constexpr double cpu_floor = 0.03;
inline constexpr double byte_floor = 2000;
/// A share of one core that no background thread uses.
inline constexpr double heavy_cpu = 0.25;

/// Bytes that were moved for the program, by what they passed through.
struct MovedBytes {
    double files = 0;
    double pipes = 0;
    double sockets = 0;
};

/// Decides which threads, helpers and sockets of a rank act for its program: the program's own threads, and
/// whatever those may be waiting for. Anything that looks like a worker counts as one.
class Attribution {
  public:
    /// Judges by the interval from `first` to `last`, and keeps a reference to `last`. The threads in `held`
    /// are known from their stacks to wait for other ranks.
    Attribution(const UsageSample& first, const UsageSample& last, const std::set<int>& held);

    bool counts_cpu_of(int tid) const { return computing_threads_.contains(tid); }

    /// False if nothing else in the rank could end the wait that its program is in.
    bool counts_ended_threads() const { return awaits_ != Awaits::nobody; }

    // The rest give what was done for the program since `before`.
    Seconds helpers_cpu(const UsageSample& before) const;
    /// Without what the program's own threads read from files, which is program_reads().
    MovedBytes moved(const UsageSample& before) const;
    double program_reads(const UsageSample& before) const;

  private:
    /// What the program's threads may be waiting for within the rank.
    enum class Awaits {
        nobody,   ///< They wait for other ranks, or for a signal.
        perhaps,  ///< They run or sleep for a time, and so may be polling for a worker's result.
        somebody  ///< One of them sleeps until a thread or a process wakes it.
    };
    struct Counted {
        bool cpu = false;
        bool io = false;
    };

    Awaits program_awaits(const std::set<int>& held) const;
    bool is_recent(const Usage& usage) const { return usage.started_at >= last_.advanced_at; }
    bool is_joined(const Usage& usage) const;
    bool is_awaited(const Usage& usage) const;
    bool only_logs(const Usage& before, const Usage& after, bool into_log_file) const;
    Counted classify(const Usage& before, const Usage& after, Seconds span, bool into_log_file) const;
    double bytes_by_wakes(const Usage& before, const Usage& after, const UsageSample& earlier) const;
    double bytes_of_ended(const UsageSample& before) const;
    double tcp_bytes(const UsageSample& before) const;
    bool is_tcp_logger(const TcpTraffic& before, const TcpTraffic& after, const UsageSample& earlier) const;

    const UsageSample& last_;
    Awaits awaits_;
    std::set<int> computing_threads_;
    std::set<int> computing_helpers_;
    std::set<int> moving_;  ///< Threads and helpers, whose ids never clash.
};

}  // namespace nccl_diag
