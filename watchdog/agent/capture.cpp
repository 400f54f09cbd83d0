#include "agent/capture.h"

#include <fmt/core.h>

#include "evidence/saved.h"
#include "host/containers.h"
#include "host/stacks.h"

namespace nccl_diag {
namespace {

constexpr Seconds stacks_aim = 3;
constexpr Seconds stacks_limit = 4;
constexpr Seconds gpu_watch = 0.3;
constexpr Seconds gpu_limit = 3;
/// Nobody waits for the baseline, and a driver is slow while every rank of the node is starting.
constexpr Seconds gpu_baseline_limit = 30;

std::string saved_stacks(int pid) {
    join_container_if_closed(pid);
    Evidence carrier;
    carrier.tasks.emplace_back().processes.emplace_back().stacks = capture_stacks(pid, stacks_aim);
    return to_saved(carrier);
}

Stacks stacks_from(const std::optional<std::string>& saved, Moment now) {
    if (saved) return from_saved(*saved).tasks.at(0).processes.at(0).stacks.value_or(Stacks{});
    return {.taken_at = now,
            .problem =
                fmt::format("stacks could not be taken within {} s: the process or its files may be held in "
                            "the kernel, or the node overloaded",
                            stacks_limit)};
}

}  // namespace

CaptureRound::CaptureRound(const Roster& roster, bool with_stacks)
    : with_stacks_(with_stacks), began_at_(clock_now()) {
    for (const WatchedProcess& watched : roster.processes()) {
        if (!with_stacks || !watched.alive() || roster.is_mere_launcher(watched)) continue;
        const int pid = watched.process.pid;
        stack_takers_[pid] = std::make_unique<Child>(stacks_limit, [pid] { return saved_stacks(pid); });
    }
    gpu_reader_ =
        with_stacks ? start_gpu_reading(gpu_watch, gpu_limit) : start_gpu_reading(0, gpu_baseline_limit);
}

void CaptureRound::watch(PollSet& polled) const {
    polled.add(gpu_reader_->descriptor());
    for (const auto& [pid, child] : stack_takers_) {
        polled.add(child->descriptor());
    }
}

bool CaptureRound::finished() {
    bool all = gpu_reader_->finished();
    for (const auto& [pid, child] : stack_takers_) {
        all &= child->finished();
    }
    return all;
}

void CaptureRound::record(Roster& roster, Devices& devices, Moment now) const {
    for (const auto& [pid, child] : stack_takers_) {
        WatchedProcess* watched = roster.find_alive(pid);
        if (watched == nullptr) continue;
        const Stacks& stacks = watched->stacks.emplace(stacks_from(child->result(), now));
        watched->process.log.tail = watched->log.tail();
        if (watched->process.advanced_at < began_at_) watched->meter.learn_from(stacks);
    }
    record_gpus(roster, devices, now);
}

void CaptureRound::record_gpus(Roster& roster, Devices& devices, Moment now) const {
    const auto& reading = gpu_reader_->result();
    if (!reading) return devices.note_driver_hang(now);
    const std::vector<Gpu> gpus = parse_gpu_reading(*reading);
    std::set<std::string> ours;
    for (WatchedProcess& watched : roster.processes()) {
        const auto& logged = watched.process.log.gpus;
        ours.insert(logged.begin(), logged.end());
        const auto is_ours = [&](int pid) {
            return pid == watched.process.pid || std::ranges::count(watched.helpers, pid) > 0;
        };
        for (const Gpu& gpu : gpus) {
            // In a container NVML's pids are not ours, but NCCL's log has named the GPU.
            if (std::ranges::none_of(gpu.pids, is_ours) && std::ranges::count(logged, gpu.address) == 0)
                continue;
            ours.insert(gpu.address);
            if (with_stacks_ && gpu.memory_busy) watched.meter.note_gpu_work(now);
        }
    }
    devices.take_gpu_reading(gpus, ours, now);
}

}  // namespace nccl_diag
