#include "agent/capture.h"

#include "agent/sampler.h"
#include "debug_log/debug_log.h"
#include "protocol/timing.h"

namespace nccl_diag {
namespace {

constexpr Seconds gpu_sampling_time = 0.3;
constexpr Seconds gpu_timeout = 3;
/// Nobody waits for the baseline, and a driver is slow while every rank of the node is starting.
constexpr Seconds gpu_baseline_timeout = 30;
/// A job that is over sooner than this after its first use of NCCL is spared the baseline.
constexpr Seconds gpu_baseline_delay = 3;

}  // namespace

void Capturer::request(std::optional<std::uint64_t> number) {
    requested_ = number.value_or(requested_);
    wanted_ = true;
}

bool Capturer::advance(Moment now, const std::function<void()>& refresh) {
    const bool done = gpu_reader_ && finished();
    const bool has_stacks = done && with_stacks_;
    // Stacks correct the measured activity, so both must be new in the same Update.
    if (has_stacks) {
        refresh();
        monitor_.measure(now);
        monitor_.devices.check(now);
        record_stacks();
        answered_ = begun_;
    }
    if (done) {
        record_gpus(now);
        cancel();
    }
    if (!baseline_due_ && monitor_.used_nccl()) baseline_due_ = now + gpu_baseline_delay;
    if (wanted_ && !is_taking_stacks()) {
        monitor_.measure(now);
        start(true);
        begun_ = requested_;
        wanted_ = false;
    } else if (!gpus_read_ && baseline_due_ && now >= *baseline_due_) {
        monitor_.devices.count_drops(now);
        start(false);
    }
    return has_stacks;
}

void Capturer::cancel() {
    gpu_reader_.reset();
    stack_captures_.clear();
    group_readers_.clear();
}

void Capturer::start(bool with_stacks) {
    cancel();
    with_stacks_ = with_stacks;
    gpus_read_ = true;
    began_at_ = clock_now();
    for (const WatchedProcess& watched : monitor_.tree.processes()) {
        if (!with_stacks || !watched.alive() || monitor_.tree.is_only_launcher(watched)) continue;
        const int pid = watched.process.pid;
        stack_captures_.try_emplace(pid, pid, issuing_threads(watched.process), stacks_timeout);
        if (auto reader = watched.start_reading_groups(stacks_timeout))
            group_readers_[pid] = std::move(reader);
    }
    gpu_reader_ = with_stacks ? start_gpu_reading(gpu_sampling_time, gpu_timeout)
                              : start_gpu_reading(0, gpu_baseline_timeout);
}

void Capturer::watch(PollSet& polled) const {
    if (gpu_reader_) polled.add(gpu_reader_->descriptor());
    for (const auto& [pid, reader] : group_readers_) {
        polled.add(reader->descriptor());
    }
    for (const auto& [pid, capture] : stack_captures_) {
        for (const int descriptor : capture.descriptors()) {
            polled.add(descriptor);
        }
    }
}

bool Capturer::finished() {
    bool all = gpu_reader_->finished();
    for (auto& [pid, capture] : stack_captures_) {
        all &= capture.finished();
    }
    for (auto& [pid, reader] : group_readers_) {
        all &= reader->finished();
    }
    return all;
}

void Capturer::record_stacks() {
    for (const auto& [pid, capture] : stack_captures_) {
        WatchedProcess* watched = monitor_.tree.find_alive(pid);
        if (watched == nullptr) continue;
        Stacks& stacks = watched->stacks.emplace(capture.stacks());
        if (const auto reader = group_readers_.find(pid);
            reader != group_readers_.end() && reader->second->result())
            stacks.groups = parse_stacks(*reader->second->result()).groups;
        debug_log("took {} stacks of process {}. {}", stacks.threads.size(), pid, stacks.problem);
        watched->process.log.tail = watched->log.tail();
        if (watched->process.advanced_at < began_at_) watched->meter.learn_from(stacks);
    }
}

void Capturer::record_gpus(Moment now) {
    Devices& devices = monitor_.devices;
    const auto& reading = gpu_reader_->result();
    if (!reading) return devices.note_driver_hang(now);
    const std::vector<Gpu> gpus = parse_gpu_reading(*reading);
    for (WatchedProcess& watched : monitor_.tree.processes()) {
        const int pid = watched.process.pid;
        devices.note_log(watched.process);
        const auto& logged = watched.process.log.gpus;
        const auto is_ours = [&](int user) {
            return user == pid || std::ranges::count(watched.helpers, user) > 0;
        };
        std::optional<bool> all_idle;
        for (const Gpu& gpu : gpus) {
            // In a container NVML's pids are not ours, but NCCL's log has named the GPU.
            if (std::ranges::none_of(gpu.pids, is_ours) && std::ranges::count(logged, gpu.address) == 0)
                continue;
            devices.note_gpu_context(pid, gpu.address);
            if (with_stacks_ && gpu.memory_busy) watched.meter.note_gpu_work(now);
            all_idle = all_idle.value_or(true) && gpu.idle;
        }
        if (with_stacks_) watched.meter.note_gpu_idle(all_idle == true ? std::optional(now) : std::nullopt);
    }
    devices.take_gpu_reading(gpus, now);
}

}  // namespace nccl_diag
