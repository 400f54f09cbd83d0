#include "agent/attribution.h"

#include <algorithm>

namespace nccl_diag {
namespace {

using Sleep = ThreadWait::Kind;

/// Loggers and metrics threads move a line or a small /proc file in a call, and workers a buffer of 4 KiB or
/// more.
constexpr double max_small_write = 2048;
constexpr double max_small_read = 1024;
constexpr double max_small_segment = 512;
/// What waking up and formatting a line may cost, even in Python.
constexpr Seconds cpu_of_a_line = 0.0003;

/// The kernel counts no bytes for page faults and Unix messages, so each counts as a likely size.
constexpr double page_bytes = 4096;
constexpr double major_fault_bytes = 64 << 10;
constexpr double max_message_size = 64 << 10;
/// At this size a retry or a heartbeat in each second stays under the floor.
constexpr double small_message = 512;

/// A thousand peers that each ask a store for news once a second are not work.
constexpr double socket_floor = byte_floor / 4;

/// A poller or a logger is now and then caught in a call to storage, but not this many times in a row.
bool waits_for_storage(const Usage& usage) {
    return usage.samples_in_file >= 3;
}

double calls_between(const Usage& before, const Usage& after) {
    return gain(before.io.read_calls + before.io.write_calls, after.io.read_calls + after.io.write_calls);
}

/// Estimates bytes for mapped files, and for storage replies without data, as when a folder is listed.
double bytes_by_faults(const Usage& before, const Usage& after) {
    const double faulted = gain(before.major_faults, after.major_faults) * major_fault_bytes;
    if (!waits_for_storage(after)) return faulted;
    // Before Linux 5.9, a wait for a page that is being read ahead is a minor fault.
    return faulted + gain(before.minor_faults, after.minor_faults) * page_bytes +
           wakes_between(before, after) * small_message;
}

double segments_between(const UsageSample& before, const UsageSample& after) {
    double total = 0;
    for (const auto& [inode, traffic] : after.sockets) {
        total += gain(totals_of(before.sockets, inode).segments_received, traffic.segments_received);
    }
    return total;
}

bool is_on_stream(const Usage& usage) {
    return usage.wait.kind == Sleep::pipe || usage.wait.kind == Sleep::socket;
}

}  // namespace

Attribution::Attribution(const UsageSample& first, const UsageSample& last, const std::set<int>& held)
    : last_(last), awaits_(program_awaits(held)) {
    const Seconds span = last.at - first.at;
    double side_writes = 0;
    for (const auto& [tid, thread] : last.threads) {
        if (thread.role == ThreadRole::other)
            side_writes += gain(totals_of(first.threads, tid).io.written, thread.io.written);
    }
    const bool all_logged = gain(first.log_bytes, last.log_bytes) >= 0.9 * side_writes;
    for (const auto& [tid, thread] : last.threads) {
        const Usage& before = totals_of(first.threads, tid);
        // Other ranks that append to the same log move its offset too, so the offset can clear only one
        // thread.
        const bool into_log_file =
            all_logged && gain(before.io.written, thread.io.written) > 0.9 * side_writes;
        const Counted counted = classify(before, thread, span, into_log_file);
        if (counted.cpu) computing_threads_.insert(tid);
        if (counted.io) moving_.insert(tid);
    }
    for (const auto& [pid, helper] : last.helpers) {
        const Counted counted = classify(totals_of(first.helpers, pid), helper, span, false);
        if (counted.cpu) computing_helpers_.insert(pid);
        if (counted.io) moving_.insert(pid);
    }
}

Attribution::Awaits Attribution::program_awaits(const std::set<int>& held) const {
    // Until a collective has been issued, any thread may turn out to be the program's.
    Awaits awaits = last_.issuer_known ? Awaits::nobody : Awaits::perhaps;
    for (const auto& [tid, thread] : last_.threads) {
        if (thread.role != ThreadRole::program || held.contains(tid)) continue;
        const Sleep sleep = thread.running ? Sleep::unknown : thread.wait.kind;
        if (sleep == Sleep::futex || sleep == Sleep::child || sleep == Sleep::poll || sleep == Sleep::pipe ||
            sleep == Sleep::socket)
            return Awaits::somebody;
        if (sleep != Sleep::signal) awaits = Awaits::perhaps;
    }
    return awaits;
}

bool Attribution::is_joined(const Usage& usage) const {
    return usage.inner_tid != 0 && std::ranges::any_of(last_.threads, [&](const auto& entry) {
               const Usage& thread = entry.second;
               return thread.role == ThreadRole::program && !thread.running &&
                      thread.wait.kind == Sleep::futex &&
                      thread.wait.futex_value == static_cast<std::uint32_t>(usage.inner_tid);
           });
}

/// A thread or helper that began after the last collective is most likely what the program waits for.
bool Attribution::is_awaited(const Usage& usage) const {
    return awaits_ == Awaits::somebody && is_recent(usage);
}

bool Attribution::only_logs(const Usage& before, const Usage& after, bool into_log_file) const {
    if (waits_for_storage(after) || after.io.fetched > before.io.fetched ||
        after.major_faults > before.major_faults)
        return false;
    const double read = gain(before.io.read, after.io.read);
    const double written = gain(before.io.written, after.io.written);
    if (read + written == 0 || read > max_small_read * gain(before.io.read_calls, after.io.read_calls))
        return false;
    if (into_log_file && read < written) return true;
    return !is_awaited(after) &&
           written <= max_small_write * gain(before.io.write_calls, after.io.write_calls);
}

Attribution::Counted Attribution::classify(const Usage& before, const Usage& after, Seconds span,
                                           bool into_log_file) const {
    if (after.role == ThreadRole::nccl) return {};
    if (after.role == ThreadRole::program || is_joined(after)) return {.cpu = true, .io = true};
    const Seconds cpu = after.cpu - before.cpu;
    // A thread that computes this much may be about to issue collectives itself.
    if (awaits_ == Awaits::nobody && !is_recent(after)) return {.cpu = cpu >= heavy_cpu * span};
    if (!only_logs(before, after, into_log_file)) return {.cpu = true, .io = true};
    // Threads that contend for Python's lock also wake once for each small call, but they do not sleep on a
    // timer.
    const double lines = after.wait.kind == Sleep::timer
                             ? std::min(wakes_between(before, after), calls_between(before, after))
                             : 0;
    return {.cpu = cpu > lines * cpu_of_a_line};
}

Seconds Attribution::helpers_cpu(const UsageSample& before) const {
    Seconds total = counts_ended_threads() ? last_.reaped_cpu - before.reaped_cpu : 0;
    for (const int pid : computing_helpers_) {
        total += gain(totals_of(before.helpers, pid).cpu, last_.helpers.at(pid).cpu);
    }
    return total;
}

/// Nothing counts the bytes that send and recv pass over a Unix socket, but a thread that waits on one is
/// woken only by data or by its timeout.
double Attribution::bytes_by_wakes(const Usage& before, const Usage& after,
                                   const UsageSample& earlier) const {
    // A thread that spins on a busy node gets many turns with no wake-up, and its last known wait is long
    // over.
    if (before.running && after.running) return 0;
    // A thread that was sampled between two waits shows none, so its previous wait is used.
    const ThreadWait& wait = after.wait.kind == Sleep::unknown ? before.wait : after.wait;
    const bool certain = after.role == ThreadRole::program || is_awaited(after) || is_joined(after);
    // Wake-ups by read and write are left out, since their bytes are counted already.
    const double wakes = wakes_between(before, after) - calls_between(before, after);
    if ((wait.kind != before.wait.kind && before.wait.kind != Sleep::unknown) || wakes <= 0) return 0;
    if (wait.kind == Sleep::socket && !last_.sockets.contains(wait.socket_inode)) {
        if (!certain) return awaits_ == Awaits::nobody ? 0 : wakes * small_message;
        return wakes * (wait.length ? std::min(static_cast<double>(*wait.length), max_message_size)
                                    : max_message_size);
    }
    if (wait.kind != Sleep::poll || !certain || !wait.timeout || !before.wait.timeout) return 0;
    // A wake-up can cost more than one turn on the CPU, and TCP's segments have had their bytes counted.
    constexpr double turns_of_a_wake = 3;
    const double timeouts =
        (last_.at - earlier.at) / std::max(std::min(*wait.timeout, *before.wait.timeout), 1e-6);
    return std::max(wakes - turns_of_a_wake * (timeouts + segments_between(earlier, last_)), 0.0) *
           small_message;
}

/// A lower bound on the bytes moved by threads and children that have ended since `before`.
double Attribution::bytes_of_ended(const UsageSample& before) const {
    double rest = gain(before.bytes_after, last_.bytes_before);
    for (const auto& [tid, thread] : last_.threads) {
        rest -= gain(totals_of(before.threads, tid).io.bytes(), thread.io.bytes());
    }
    return std::max(rest, 0.0);
}

/// Whether the socket only sends lines, more often than the program's own threads wake.
bool Attribution::is_tcp_logger(const TcpTraffic& before, const TcpTraffic& after,
                                const UsageSample& earlier) const {
    const double segments = gain(before.segments_sent, after.segments_sent);
    if (gain(before.sent, after.sent) > segments * max_small_segment) return false;
    double program_wakes = 0;
    bool ticking = false;
    for (const auto& [tid, thread] : last_.threads) {
        const double wakes = wakes_between(totals_of(earlier.threads, tid), thread);
        if (thread.role == ThreadRole::program) program_wakes += wakes;
        if (thread.role != ThreadRole::other || wakes < segments / 2) continue;
        if (is_awaited(thread) || is_joined(thread)) return false;
        ticking = true;
    }
    return ticking && program_wakes < 0.75 * segments;
}

double Attribution::tcp_bytes(const UsageSample& before) const {
    double total = 0;
    for (const auto& [inode, traffic] : last_.sockets) {
        const TcpTraffic& earlier = totals_of(before.sockets, inode);
        const double sent = gain(earlier.sent, traffic.sent);
        const double received = gain(earlier.received, traffic.received);
        if (sent + received < socket_floor * (last_.at - before.at)) continue;
        total += received + (is_tcp_logger(earlier, traffic, before) ? 0 : sent);
    }
    return total;
}

MovedBytes Attribution::moved(const UsageSample& before) const {
    MovedBytes moved{.files = counts_ended_threads() ? bytes_of_ended(before) : 0,
                     .sockets = tcp_bytes(before)};
    const auto add = [&](const std::map<int, Usage>& earlier, const std::map<int, Usage>& all) {
        for (const auto& [id, usage] : all) {
            if (!moving_.contains(id)) continue;
            const Usage& then = totals_of(earlier, id);
            const bool reads_apart = usage.role == ThreadRole::program && !is_on_stream(usage);
            const double bytes = gain(then.io.written, usage.io.written) +
                                 (reads_apart ? 0 : gain(then.io.read, usage.io.read));
            // A thread that waits on a socket may also write a file, so only its reads count as network.
            const double received = usage.wait.kind == Sleep::socket ? gain(then.io.read, usage.io.read) : 0;
            (usage.wait.kind == Sleep::pipe ? moved.pipes : moved.files) += bytes - received;
            moved.files += gain(then.io.fetched, usage.io.fetched) + bytes_by_faults(then, usage);
            moved.sockets += (last_.sockets.contains(usage.wait.socket_inode) ? 0 : received) +
                             bytes_by_wakes(then, usage, before);
        }
    };
    add(before.threads, last_.threads);
    add(before.helpers, last_.helpers);
    moved.files -= gain(before.nccl_log_bytes, last_.nccl_log_bytes);
    return moved;
}

double Attribution::program_reads(const UsageSample& before) const {
    double total = 0;
    for (const auto& [tid, thread] : last_.threads) {
        if (thread.role == ThreadRole::program && !is_on_stream(thread))
            total += gain(totals_of(before.threads, tid).io.read, thread.io.read);
    }
    return total;
}

}  // namespace nccl_diag
