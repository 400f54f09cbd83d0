#include "diagnose/live/relaunches.h"

#include <algorithm>

#include "diagnose/live/condition.h"

namespace nccl_diag {
namespace {

bool ran_beside(const Process& other, const Process& worker) {
    return &other != &worker && other.started_at <= worker.exit->at &&
           (!other.exit || other.exit->at >= worker.started_at);
}

bool waits_for_init(const Process& process) {
    const KnownWait wait = present_wait(process).value_or(KnownWait::none);
    return (wait != KnownWait::none && wait != KnownWait::cuda && wait != KnownWait::nccl) ||
           std::ranges::count(process.communicators, CommunicatorState::initialising, &Communicator::state) !=
               0;
}

bool still_waits(const JobView& job, const CommMember& member) {
    const Process& process = job.process(member.proc);
    const Communicator& comm = *member.comm;
    return !process.exit && process.state == RunState::running && comm.state == CommunicatorState::ready &&
           (job.has_unfinished(comm) || (!sees_gpu(comm) && is_blocked(process) == true));
}

}  // namespace

ProcRef or_its_script(const JobView& job, ProcRef id) {
    const Process& worker = job.process(id);
    const Task& task = *job.at(id).task;
    if (!worker.exit || !job.dead(id) || task.contact != Contact::live) return id;
    std::optional<ProcRef> script;
    std::optional<ProcRef> unfinished;
    for (const ProcRef other_id : job.procs_under_launcher(task)) {
        const Process& other = job.process(other_id);
        if (other.is_task) {
            if (!job.dead(other_id)) script = other_id;
        } else if (ran_beside(other, worker)) {
            // A worker that ran alone may be tried again. Several make room for more only by all ending well.
            if (worker.exit->status != 0 || (other.exit ? other.exit->status != 0 : waits_for_init(other)))
                return id;
            if (!other.exit && job.at(other_id).role == Role::rank) unfinished = other_id;
        }
    }
    return script ? unfinished.value_or(*script) : id;
}

const Process* last_program_of(const RankProcess& proc) {
    if (!proc.process->is_task || uses_nccl(*proc.process)) return nullptr;
    const Process& last = proc.task->processes.back();
    return !last.is_task && last.exit ? &last : nullptr;
}

std::optional<Moment> relaunched_at(const JobView& job, const CommMembers& group) {
    std::optional<Moment> first;
    for (const CommMember& member : group.members) {
        if (still_waits(job, member)) return std::nullopt;
        const RankProcess& proc = job.at(member.proc);
        if (proc.role != Role::retired || !proc.process->exit) continue;
        for (const Process& next : proc.task->processes) {
            if (next.communicators.empty() || next.started_at <= proc.process->exit->at) continue;
            const Moment entered_at = next.communicators.front().entered_at;
            first = std::min(first.value_or(entered_at), entered_at);
        }
    }
    return first;
}

}  // namespace nccl_diag
