#include "report/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "evidence/names.h"
#include "report/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

std::string position_in(const JobView& job, const Communicator& comm) {
    switch (comm.state) {
        case CommunicatorState::initialising:
            return "in " + (comm.init_call.empty() ? "init" : comm.init_call);
        case CommunicatorState::failed:
            return "init failed";
        case CommunicatorState::closing:
            return "closing";
        case CommunicatorState::destroyed:
            return "finished";
        case CommunicatorState::aborted:
            return "aborted";
        case CommunicatorState::ready:
            break;
    }
    if (comm.running != 0) return fmt::format("in collective {}", comm.running);
    if (!comm.host_call.empty()) return "in " + comm.host_call;
    if (!comm.in_call && !comm.in_p2p && job.has_unfinished(comm))
        return fmt::format("in collective {}", job.members_of(comm.id).fewest_collectives + 1);
    if (comm.in_p2p) return "in a send or receive";
    const std::uint64_t issued = std::max(comm.calls.count, comm.launches.count);
    if (!comm.wrapped && !comm.profiled) return "past init";
    return fmt::format("{} {}", comm.in_call ? "in a call, after" : "after",
                       count_text(issued, "collective"));
}

std::string position_of(const JobView& job, const Process& process) {
    if (process.communicators.empty()) return "no NCCL call yet";
    const Communicator& comm =
        *std::ranges::max_element(process.communicators, {}, [&](const Communicator& one) {
            const bool inside = one.state == CommunicatorState::initialising || job.has_unfinished(one);
            return std::tuple(inside, one.state == CommunicatorState::ready, one.changed_at);
        });
    return fmt::format("{} ({})", position_in(job, comm), name_of(comm));
}

}  // namespace

std::vector<RankStatus> rank_status(const Evidence& evidence) {
    const JobView job(evidence);
    std::vector<RankStatus> all;
    for (const ProcRef id : job.ranks()) {
        const RankProcess& proc = job.at(id);
        // Without its stack, a rank that spins while it waits for its GPU looks like one that computes.
        const bool may_spin = condition_of(job, id) == Condition::working && may_be_spinning(job, id) &&
                              !is_blocked(*proc.process).has_value() && !gpu_is_busy(*proc.process) &&
                              std::ranges::any_of(proc.process->communicators, [&](const Communicator& comm) {
                                  return job.has_unfinished(comm);
                              });
        all.push_back({.rank = proc.rank,
                       .host = proc.host(),
                       .task = proc.task->id,
                       .pid = proc.process->pid,
                       .nccl = position_of(job, *proc.process),
                       .doing = doing_text(may_spin ? Doing::running : doing_of(job, id), proc.process->exit),
                       .place = present_place(*proc.process)});
    }
    return all;
}

}  // namespace nccl_diag
