#include <algorithm>
#include <cmath>
#include <csignal>
#include <set>

#include "diagnose/live/live_events.h"
#include "diagnose/live/observations.h"
#include "diagnose/setups.h"
#include "events/classify.h"

namespace nccl_diag {
namespace {

constexpr int remote_error = 6;
/// Deaths this close together cannot be put in order, nor can one have caused the other.
constexpr Seconds simultaneous = 0.02;

const Exit& exit_of(const JobView& job, ProcRef id) {
    return *job.process(id).exit;
}

bool lost_a_peer(const Process& process) {
    const auto is_closed = [&](const FaultEvent& event) {
        return event.kind == FaultKind::peer_closed && !has_survived(process, event);
    };
    return std::ranges::any_of(process.log.events, is_closed) ||
           std::ranges::count(process.communicators, remote_error, &Communicator::error) != 0;
}

/// A launcher sends SIGTERM to the rest once one worker has failed.
bool stopped_by_launcher(const JobView& job, ProcRef id) {
    const Exit& exit = exit_of(job, id);
    return exit.signal == SIGTERM &&
           std::ranges::any_of(job.at(id).task->processes, [&](const Process& other) {
               return other.exit && other.exit->at <= exit.at && other.exit->signal != SIGTERM &&
                      other.exit->status != 0;
           });
}

/// Whether a rank ended before it had issued every collective that its peers had.
bool left_early(const JobView& job, ProcRef id) {
    return std::ranges::any_of(job.process(id).communicators, [&](const Communicator& comm) {
        if (comm.id == 0 || !comm.wrapped) return false;
        const CommMembers& group = job.members_of(comm.id);
        return comm.state == CommunicatorState::initialising ||
               std::ranges::any_of(group.members, [&](const CommMember& member) {
                   return group.collectives_of(*member.comm) > group.collectives_of(comm);
               });
    });
}

/// Whether a rank's end may be Slurm's doing: a signal for the whole step, or a SIGKILL that took the agent
/// too.
bool ended_by_slurm(const JobView& job, ProcRef id) {
    const Task& task = *job.at(id).task;
    const Exit& exit = exit_of(job, id);
    if (exit.signal == SIGINT || (exit.signal && std::ranges::count(task.signals, *exit.signal) != 0))
        return true;
    const bool killed = exit.signal == SIGKILL || (!exit.signal && !exit.status);
    return killed && !exit.out_of_memory && task.contact == Contact::lost && task.heard_at - exit.at < 0.5;
}

Death death_of(const JobView& job, const ProcRefs& first, Death::Kind kind, Support support) {
    const Process& process = job.process(first.front());
    support.details.push_back(describe_rank(job, first.front()));
    if (!process.log.events.empty())
        cite(support.details, process.log.events.front().quote, job.id_of(first.front()));
    return {.kind = kind, .who = job.ids_of(first), .exit = process.exit, .support = std::move(support)};
}

}  // namespace

bool died_after_error(const Process& process) {
    const bool outright = process.exit->signal && process.exit->signal != SIGABRT &&
                          process.exit->signal != SIGTERM && process.exit->signal != SIGPIPE;
    if (outright || process.exit->status == 0) return false;
    using enum FaultKind;
    const auto is_error = [&](const FaultEvent& event) {
        constexpr std::array kinds{connect_retried, connect_failed, link_failed,      rdma_error,
                                   gpu_error,       gpu_full,       operations_differ};
        if (has_survived(process, event) || (event.kind == link_failed && event.code == flushed_completion))
            return false;
        const std::optional<Reason> reason = reclassified(event).reason;
        return std::ranges::count(kinds, event.kind) != 0 || (reason && is_clash_between_ranks(*reason));
    };
    return lost_a_peer(process) || std::ranges::any_of(process.log.events, is_error) ||
           std::ranges::any_of(process.communicators,
                               [](const Communicator& comm) { return comm.error != 0; });
}

ProcRefs first_to_die(const JobView& job, ProcRefs dead) {
    const auto order = [&](ProcRef id) {
        const Process& process = job.process(id);
        const bool effect = died_after_error(process) || stopped_by_launcher(job, id);
        return std::tuple(effect, effect && lost_a_peer(process), process.exit->at);
    };
    std::ranges::sort(dead, {}, order);
    const ProcRef first = dead.front();
    const Exit& exit = exit_of(job, first);
    std::erase_if(dead, [&](ProcRef id) {
        const Exit& other = exit_of(job, id);
        const bool alike = other.status == exit.status && other.signal == exit.signal &&
                           std::get<0>(order(id)) == std::get<0>(order(first));
        const bool before_nccl = !uses_nccl(job.process(id)) && !uses_nccl(job.process(first));
        const bool finished = other.status == 0 && !lost_a_peer(job.process(id));
        return !alike || (other.at - exit.at > simultaneous && !before_nccl && !finished);
    });
    sort_unique(dead);
    return dead;
}

Death death_in_stall(const JobView& job, const Stall& stall, const ProcRefs& first) {
    const Process& process = job.process(first.front());
    const Death::Kind kind = !died_after_error(process) ? Death::Kind::own_failure
                             : lost_a_peer(process)     ? Death::Kind::after_peer
                                                        : Death::Kind::after_error;
    Death death = death_of(job, first, kind, support_for(job, stall, first, StallClass::forever));
    death.site = site_of(job, stall.wait_for(first));
    death.support.stalled_for = std::min(stall.age, job.since(process.exit->at));
    death.support.place.clear();
    return death;
}

bool failed_by_cancellation(const JobView& job, const ProcRefs& failed) {
    // Over a heartbeat, and the time that Slurm takes to reach all nodes.
    constexpr Seconds spread = 2;
    const Moment failed_at = exit_of(job, failed.front()).at;
    // SIGKILL takes the agents too. One node's may have gone for reasons of its own.
    std::set<std::string> killed;
    for (const ProcRef id : job.ranks()) {
        const Task& task = *job.at(id).task;
        const bool vanished = job.process(id).exit ? ended_by_slurm(job, id) : task.contact == Contact::lost;
        if (vanished && std::abs(task.heard_at - failed_at) < spread) killed.insert(task.node);
    }
    return killed.size() > 1 &&
           std::ranges::all_of(failed, [&](ProcRef id) { return lost_a_peer(job.process(id)); });
}

ProcRefs first_fatal_deaths(const JobView& job) {
    ProcRefs dead;
    for (const ProcRef id : job.procs()) {
        if (!job.dead(id) || job.at(id).role == Role::launcher || ended_by_slurm(job, id)) continue;
        const Exit& exit = exit_of(job, id);
        if (exit.at < job.recovered_at() && (uses_nccl(job.process(id)) || job.process(id).ended_by_us))
            continue;
        if (exit.status == 0 ? left_early(job, id) : !is_done_with_nccl(job.process(id))) dead.push_back(id);
    }
    if (!dead.empty()) dead = first_to_die(job, dead);
    return dead.empty() || died_after_error(job.process(dead.front())) ? ProcRefs() : dead;
}

std::optional<Death> fatal_death(const JobView& job, const ProcRefs& culprits) {
    const Process& first = job.process(culprits.front());
    // One that was already out of sight may have failed first, or kept the others waiting until they gave up.
    const auto was_unseen = [&](ProcRef id) {
        const Task& task = *job.at(id).task;
        return !job.process(id).exit && task.contact == Contact::lost &&
               first.exit->at - task.heard_at > job.stillness();
    };
    const bool outright =
        first.exit->signal && first.exit->signal != SIGABRT && first.exit->signal != SIGTERM;
    if (!outright && std::ranges::any_of(job.ranks(), was_unseen)) return std::nullopt;

    // If all fail alike and for reasons of their own, or the others finish, no rank has brought them down.
    const auto brought_down = std::ranges::count_if(job.ranks(), [&](ProcRef id) {
        const Process& other = job.process(id);
        if (std::ranges::binary_search(culprits, id) || !uses_nccl(other) || is_done_with_nccl(other))
            return false;
        if (!other.exit) return job.at(id).task->contact == Contact::lost && !was_unseen(id);
        const bool alike =
            other.exit->status == first.exit->status && other.exit->signal == first.exit->signal;
        return other.exit->status != 0 &&
               (died_after_error(other) || !alike || left_early(job, culprits.front()));
    });
    if (brought_down == 0) return std::nullopt;
    Death death = death_of(job, culprits, Death::Kind::own_failure_first, {});
    death.support.details.push_back({Detail::failed_after_it, {.count = brought_down}});
    return death;
}

}  // namespace nccl_diag
