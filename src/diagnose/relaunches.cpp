#include "diagnose/relaunches.h"

#include <algorithm>

namespace nccl_diag {
namespace {

/// Workers that ran side by side make room for others only when all have ended well. One that ran alone may
/// also be tried again.
bool has_made_room(const Task& task, const Process& worker, Moment ended_at) {
    return std::ranges::all_of(task.processes, [&](const Process& other) {
        const bool beside = !other.is_task && &other != &worker && other.started_at <= ended_at &&
                            (!other.exit || other.exit->at >= worker.started_at);
        return !beside || (other.exit && other.exit->status == 0 && worker.exit->status == 0);
    });
}

bool still_waits(const Scene& scene, const Member& member) {
    const Process& process = scene.process(member.seat);
    const Communicator& view = *member.view;
    return !process.exit && process.state == RunState::running && view.state == CommunicatorState::ready &&
           (view.running != 0 || view.in_call || view.transferring);
}

}  // namespace

SeatId or_its_script(const Scene& scene, SeatId id) {
    const Seat& seat = scene.seat(id);
    const std::optional<Exit>& exit = seat.process->exit;
    if (!exit || !scene.dead(id) || seat.task->contact != Contact::live) return id;
    const std::optional<SeatId> script = scene.launcher_of(*seat.task);
    return script && !scene.dead(*script) && has_made_room(*seat.task, *seat.process, exit->at) ? *script
                                                                                                : id;
}

const Process* last_program_of(const Seat& seat) {
    if (!seat.process->is_task || uses_nccl(*seat.process)) return nullptr;
    const Process& last = seat.task->processes.back();
    return !last.is_task && last.exit ? &last : nullptr;
}

std::optional<Moment> relaunched_at(const Scene& scene, const Group& group) {
    std::optional<Moment> first;
    for (const Member& member : group.members) {
        if (still_waits(scene, member)) return std::nullopt;
        const Seat& seat = scene.seat(member.seat);
        if (seat.role != Role::retired || !seat.process->exit) continue;
        for (const Process& next : seat.task->processes) {
            if (next.communicators.empty() || next.started_at <= seat.process->exit->at) continue;
            const Moment entered_at = next.communicators.front().entered_at;
            first = std::min(first.value_or(entered_at), entered_at);
        }
    }
    return first;
}

}  // namespace nccl_diag
