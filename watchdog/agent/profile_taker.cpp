#include "agent/profile_taker.h"

#include <sched.h>

#include <cmath>
#include <thread>

#include "agent/sampler.h"
#include "debug_log/debug_log.h"
#include "host/stacks.h"
#include "util/json.h"

namespace nccl_diag {
namespace {

constexpr Seconds max_sampling_time = 10;
constexpr std::size_t max_counters = 16;

/// The thread that issues its operations. In Python that may be autograd's, while the main one does the rest.
int program_thread(const Process& process) {
    const ProcessTable table;
    const std::set<int> issuers = issuing_threads(process);
    for (const int tid : table.threads(process.pid)) {
        if (!issuers.contains(table.inner_tid(process.pid, tid))) continue;
        if (!table.thread_stat(process.pid, tid).value_or(ProcessStat{}).name.starts_with("pt_")) return tid;
    }
    return process.pid;
}

int cores_of(int tid) {
    cpu_set_t allowed{};
    return sched_getaffinity(tid, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

std::string risen_counters_over(Seconds duration) {
    const NicCounters before = read_nic_counters();
    std::this_thread::sleep_for(std::chrono::duration<double>(duration));
    NicCounters risen = risen_counters(before, read_nic_counters());
    while (risen.size() > max_counters) {
        risen.erase(std::ranges::min_element(risen, {}, &NicCounters::value_type::second));
    }
    return serialised(risen);
}

}  // namespace

void ProfileTaker::begin(const TakeProfile& request, Moment now) {
    debug_log("profiling {} steps of {:.3f} s", request.steps, request.step_seconds);
    request_ = request;
    began_at_ = now;
    ranks_.clear();
    const Seconds sampling =
        std::floor(std::clamp(request.steps * request.step_seconds, min_profile_time, max_sampling_time));
    for (WatchedProcess& watched : tree_.processes()) {
        if (!watched.alive() || !watched.timing || !watched.timing->meter.pace()) continue;
        watched.timing->read();
        watched.timing->meter.begin_profile(request, now);
        watched.timing->time_gpu_for(profile_timeout(request));
        const int pid = watched.process.pid;
        Rank& rank = ranks_[pid];
        rank.thread = program_thread(watched.process);
        rank.waited_for_core = ProcessTable().waited_for_core(pid, rank.thread);
        if (request.with_stacks)
            rank.sampler = start_sampling_stacks(pid, rank.thread, sampling, sampling + stacks_timeout);
    }
    sockets_before_ = tcp_sockets();
    gpu_reader_ = start_gpu_reading(sampling, sampling + stacks_timeout);
    counter_reader_ =
        std::make_unique<Child>(sampling + stacks_timeout, [&] { return risen_counters_over(sampling); });
}

void ProfileTaker::watch(PollSet& polled) const {
    if (!request_) return;
    polled.add(gpu_reader_->descriptor());
    polled.add(counter_reader_->descriptor());
    for (const auto& [pid, rank] : ranks_) {
        if (rank.sampler) polled.add(rank.sampler->descriptor());
    }
}

void ProfileTaker::stop_sampling() {
    for (auto& [pid, rank] : ranks_) {
        if (rank.sampler && !rank.sampler->finished()) rank.sampler.reset();
    }
}

bool ProfileTaker::is_complete(Moment now) {
    if (!request_) return false;
    bool complete = gpu_reader_->finished();
    complete &= counter_reader_->finished();
    for (auto& [pid, rank] : ranks_) {
        complete &= !rank.sampler || rank.sampler->finished();
        const WatchedProcess* watched = tree_.find_alive(pid);
        complete &= !watched || !watched->timing ||
                    std::cmp_greater_equal(watched->timing->meter.steps_profiled(), request_->steps);
    }
    return complete || now - began_at_ > profile_timeout(*request_);
}

bool ProfileTaker::advance(Moment now, bool at_once) {
    if (!is_complete(now) && !(request_ && at_once)) return false;
    profiles_.clear();
    const TcpSockets sockets = tcp_sockets();
    for (WatchedProcess& watched : tree_.processes()) {
        if (!watched.timing || !ranks_.contains(watched.process.pid)) continue;
        watched.timing->time_gpu_for(0);
        if (std::optional<Profile> profile = watched.timing->meter.end_profile())
            add_readings(profiles_.emplace_back(std::move(*profile)), watched, sockets, now - began_at_);
    }
    if (!profiles_.empty())
        profiles_.front().counters =
            parse_json<NicCounters>(counter_reader_->result().value_or("")).value_or(NicCounters{});
    debug_log("has profiled {} ranks", profiles_.size());
    answered_ = std::exchange(request_, {}).value_or(TakeProfile{}).number;
    ranks_.clear();
    sockets_before_.clear();
    gpu_reader_.reset();
    counter_reader_.reset();
    return true;
}

void ProfileTaker::add_readings(Profile& profile, const WatchedProcess& watched, const TcpSockets& sockets,
                                Seconds span) const {
    const ProcessTable table;
    const int pid = watched.process.pid;
    const Rank& rank = ranks_.at(pid);
    span = std::max(span, heartbeat_period);
    if (rank.sampler) profile.stacks = sampled_stacks(*rank.sampler);
    profile.cores = cores_of(rank.thread);
    profile.cpu_wait = gain(rank.waited_for_core, table.waited_for_core(pid, rank.thread)) / span;
    for (const Gpu& gpu : parse_gpu_reading(gpu_reader_->result().value_or(""))) {
        // A rank may also have a context on GPU 0, so the one that NCCL's log names comes first.
        const auto& logged = watched.process.log.gpus;
        if (logged.empty() ? std::ranges::count(gpu.pids, pid) == 0 : logged.front() != gpu.address) continue;
        profile.gpu = gpu.address;
        profile.clock_mhz = gpu.clock_mhz;
        profile.throttled_by = gpu.throttled_by;
        profile.gpu_processes = static_cast<int>(gpu.pids.size());
    }
    for (const std::uint64_t inode : table.socket_inodes(pid)) {
        const TcpSocket& socket = totals_of(sockets, inode);
        const TcpTraffic& before = totals_of(sockets_before_, inode).traffic;
        // A connection that carries only small messages is busy mostly with delayed acknowledgements.
        constexpr double min_bytes = 256 << 10;
        const double share = gain(before.busy, socket.traffic.busy) / span;
        if (share <= profile.busiest_share || gain(before.sent, socket.traffic.sent) < min_bytes) continue;
        profile.busiest_share = share;
        profile.busiest_peer = socket.connection.peer_address;
    }
}

}  // namespace nccl_diag
