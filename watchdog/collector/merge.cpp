#include "collector/merge.h"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "protocol/brief.h"

namespace nccl_diag {
namespace {

constexpr std::ptrdiff_t max_closed_communicators = 64;
constexpr std::ptrdiff_t max_ended_processes = 256;
/// Long enough for a mismatch to have been noticed.
constexpr Seconds min_retention = 10;
/// Stacks of a rank that has moved on are kept only while `status` may be waiting for the other ranks'.
constexpr Seconds stacks_memory = 20;

void carry_history(Track& known, Track& update, std::optional<std::uint64_t> pinned_at) {
    const bool explains_mismatch = pinned_at && known.history && known.history->digest.count >= *pinned_at;
    if (!update.history || explains_mismatch) update.history = std::move(known.history);
}

Seconds waited_before_abort(const Process& process, const Communicator& known, const Communicator& update) {
    if (update.state != CommunicatorState::aborted || known.state != CommunicatorState::ready)
        return known.waited_before_abort;
    // Without the profiler only the rules, which see all ranks, can tell whether anything was pending.
    const bool pending = !known.profiled || known.running != 0 || known.in_call || known.in_p2p;
    return pending ? update.changed_at - process.advanced_at : 0;
}

void merge_communicator(Process& process, Communicator update, const PinnedHistories& pinned) {
    auto& all = process.communicators;
    const auto known = std::ranges::lower_bound(all, update.serial, {}, &Communicator::serial);
    if (known == all.end() || known->serial != update.serial) {
        const auto place = known - all.begin();
        // Most ranks have a few, and doubling would waste a quarter of a large step's memory.
        if (all.size() < 16) all.reserve(all.size() + 1);
        all.insert(all.begin() + place, std::move(update));
        return;
    }
    const auto pin = pinned.find(update.id);
    const auto pinned_at = pin == pinned.end() ? std::nullopt : std::optional(pin->second);
    carry_history(known->calls, update.calls, pinned_at);
    carry_history(known->launches, update.launches, pinned_at);
    update.waited_before_abort = waited_before_abort(process, *known, update);
    *known = std::move(update);
}

auto latest_with_pid(Task& task, int pid) {
    return std::ranges::find(task.processes.rbegin(), task.processes.rend(), pid, &Process::pid);
}

void forget_old_stacks(Process& process) {
    if (process.stacks && process.advanced_at - process.stacks->taken_at >= stacks_memory)
        process.stacks.reset();
}

void merge_process(Task& task, Process update, const PinnedHistories& pinned) {
    const auto known = latest_with_pid(task, update.pid);
    const bool pid_reused = known != task.processes.rend() && known->exit && !update.exit;
    if (known == task.processes.rend() || pid_reused) {
        task.processes.push_back(std::move(update));
        return;
    }
    for (Communicator& communicator : update.communicators) {
        merge_communicator(*known, std::move(communicator), pinned);
    }
    update.communicators = std::move(known->communicators);
    // It must stay after the exits that it followed, which are not sent again, however the clocks drift.
    update.started_at = known->started_at;
    if (update.environment.empty()) update.environment = std::move(known->environment);
    if (update.log.tail.empty()) update.log.tail = std::move(known->log.tail);
    if (!update.stacks) {
        update.stacks = std::move(known->stacks);
        forget_old_stacks(update);
    }
    *known = std::move(update);
}

bool is_closed(const Communicator& comm) {
    return comm.state == CommunicatorState::destroyed || comm.state == CommunicatorState::aborted;
}

bool ended_well(const Process& process) {
    return !process.is_task && process.exit && process.exit->status == 0;
}

std::unordered_set<std::uint64_t> ids_in_use(const Evidence& evidence) {
    std::unordered_set<std::uint64_t> ids;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            for (const Communicator& comm : process.communicators) {
                const bool open = !is_closed(comm) && !process.exit;
                if (open || evidence.now - comm.changed_at < min_retention) ids.insert(comm.id);
            }
        }
    }
    return ids;
}

/// In a large step the rules ask now these ranks and now those, and what they sent must not pile up.
void forget_stale_histories(Process& process, const PinnedHistories& pinned) {
    for (Communicator& comm : process.communicators) {
        for (Track* track : {&comm.calls, &comm.launches}) {
            if (track->history &&
                track->count > track->history->digest.count + track->history->recent.size() &&
                !pinned.contains(comm.id))
                track->history.reset();
        }
    }
}

void forget_communicators(Process& process, const std::unordered_set<std::uint64_t>& in_use,
                          const PinnedHistories& pinned) {
    auto& all = process.communicators;
    std::ptrdiff_t excess = std::ranges::count_if(all, is_closed) - max_closed_communicators;
    // The first usually spans the job, and so tells the process's job-wide rank.
    std::set<std::uint32_t> needed{all.front().serial};
    for (const Communicator& comm : all) {
        if (!is_closed(comm)) needed.insert(comm.parent_serial);
    }
    std::erase_if(all, [&](const Communicator& comm) {
        return is_closed(comm) && !in_use.contains(comm.id) && !pinned.contains(comm.id) &&
               !needed.contains(comm.serial) && excess-- > 0;
    });
}

}  // namespace

void merge_update(Task& known, Task update, const PinnedHistories& pinned) {
    if (known.processes.empty()) known.processes.reserve(update.processes.size());
    for (Process& process : update.processes) {
        merge_process(known, std::move(process), pinned);
    }
    update.processes = std::move(known.processes);
    if (update.interfaces.empty()) update.interfaces = std::move(known.interfaces);
    if (update.versions.empty()) update.versions = std::move(known.versions);
    if (!update.setup) update.setup = std::move(known.setup);
    if (update.node.empty()) update.node = std::move(known.node);
    known = std::move(update);
}

void merge_progress(Task& known, const ProcessProgress& progress, Seconds clock_offset) {
    const auto process = latest_with_pid(known, progress.pid);
    if (process == known.processes.rend()) return;
    apply_progress(progress, *process, clock_offset);
    forget_old_stacks(*process);
}

void prune_evidence(Evidence& evidence, const PinnedHistories& pinned) {
    std::optional<std::unordered_set<std::uint64_t>> in_use;
    for (Task& task : evidence.tasks) {
        std::ptrdiff_t excess = std::ranges::count_if(task.processes, ended_well) - max_ended_processes;
        std::erase_if(task.processes,
                      [&](const Process& process) { return ended_well(process) && excess-- > 0; });
        for (Process& process : task.processes) {
            if (evidence.large) forget_stale_histories(process, pinned);
            if (std::ranges::count_if(process.communicators, is_closed) <= max_closed_communicators) continue;
            if (!in_use) in_use = ids_in_use(evidence);
            forget_communicators(process, *in_use, pinned);
        }
    }
}

}  // namespace nccl_diag
