#include "agent/kernel_namer.h"

#include "debug_log/debug_log.h"
#include "host/running_kernels.h"
#include "protocol/timing.h"
#include "stacks/places.h"
#include "util/counted_texts.h"

namespace nccl_diag {

void KernelNamer::watch(PollSet& polled) const {
    for (const auto& [pid, child] : children_) {
        polled.add(child->descriptor());
    }
}

bool KernelNamer::advance(Moment now, bool may_start) {
    bool changed = false;
    std::erase_if(children_, [&](const auto& entry) {
        const auto& [pid, child] = entry;
        if (!child->finished()) return false;
        if (WatchedProcess* watched = tree_.find_alive(pid)) {
            RunningKernels& kernels = watched->process.kernels.emplace(
                RunningKernels{watched->process.kernels.value_or(RunningKernels{}).asked_at});
            kernels.names = uncounted_texts(child->result().value_or(""));
            watched->meter.forget_samples();
            debug_log("found {} running kernels of process {}", kernels.names.size(), pid);
        }
        return changed = true;
    });
    if (!may_start || !std::exchange(wanted_, false)) return changed;
    for (WatchedProcess& watched : tree_.processes()) {
        Process& process = watched.process;
        const ThreadStack* thread = watched.stacks ? leading_thread(*watched.stacks) : nullptr;
        const bool asked =
            process.kernels && (process.kernels->pending || process.kernels->asked_at >= process.advanced_at);
        if (asked || !watched.alive() || !watched.is_stalled(now) || thread == nullptr ||
            known_wait(*thread) != KnownWait::cuda)
            continue;
        process.kernels = {.asked_at = now, .pending = true};
        children_[process.pid] = std::make_unique<Child>(
            kernels_timeout, [&] { return counted_texts(running_kernels(process.pid, debugger_timeout)); });
        changed = true;
    }
    return changed;
}

}  // namespace nccl_diag
