#include "agent/capture.h"

#include "agent/sampler.h"

namespace nccl_diag {
namespace {

constexpr Seconds stacks_timeout = 4;
constexpr Seconds gpu_sampling_time = 0.3;
constexpr Seconds gpu_timeout = 3;
/// Nobody waits for the baseline, and a driver is slow while every rank of the node is starting.
constexpr Seconds gpu_baseline_timeout = 30;

}  // namespace

CaptureRound::CaptureRound(const ProcessTree& tree, bool with_stacks)
    : with_stacks_(with_stacks), began_at_(clock_now()) {
    for (const WatchedProcess& watched : tree.processes()) {
        if (!with_stacks || !watched.alive() || tree.is_only_launcher(watched)) continue;
        const int pid = watched.process.pid;
        stack_captures_.try_emplace(pid, pid, issuing_threads(watched.process), stacks_timeout);
    }
    gpu_reader_ = with_stacks ? start_gpu_reading(gpu_sampling_time, gpu_timeout)
                              : start_gpu_reading(0, gpu_baseline_timeout);
}

void CaptureRound::watch(PollSet& polled) const {
    polled.add(gpu_reader_->descriptor());
    for (const auto& [pid, capture] : stack_captures_) {
        for (const int descriptor : capture.descriptors()) {
            polled.add(descriptor);
        }
    }
}

bool CaptureRound::finished() {
    bool all = gpu_reader_->finished();
    for (auto& [pid, capture] : stack_captures_) {
        all &= capture.finished();
    }
    return all;
}

void CaptureRound::record(ProcessTree& tree, Devices& devices, Moment now) const {
    for (const auto& [pid, capture] : stack_captures_) {
        WatchedProcess* watched = tree.find_alive(pid);
        if (watched == nullptr) continue;
        const Stacks& stacks = watched->stacks.emplace(capture.stacks());
        watched->process.log.tail = watched->log.tail();
        if (watched->process.advanced_at < began_at_) watched->meter.learn_from(stacks);
    }
    record_gpus(tree, devices, now);
}

void CaptureRound::record_gpus(ProcessTree& tree, Devices& devices, Moment now) const {
    const auto& reading = gpu_reader_->result();
    if (!reading) return devices.note_driver_hang(now);
    const std::vector<Gpu> gpus = parse_gpu_reading(*reading);
    for (WatchedProcess& watched : tree.processes()) {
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
