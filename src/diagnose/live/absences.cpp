#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/observations.h"
#include "diagnose/live/relaunches.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_described = 4;

/// A rank held in MPI or in the store is itself waiting, for whichever is not.
bool waits_elsewhere(const Process& process) {
    const KnownWait wait = present_wait(process).value_or(KnownWait::none);
    return wait != KnownWait::none && wait != KnownWait::cuda && wait != KnownWait::nccl;
}

/// Whether an awaited rank may itself be held in an earlier operation, which only a profiler or a stack would
/// show.
bool may_be_inside(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (job.given_up_at() || holds_own_gpu(process) ||
        !is_blocked(process).value_or(condition_of(job, id) == Condition::working))
        return false;
    return std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
        // In a job's only communicator, the others have gone past every collective that it has issued.
        const bool unseen =
            comm.p2p_ops + comm.exchanges != 0 || (comm.calls.count != 0 && process.communicators.size() > 1);
        return comm.state == CommunicatorState::ready &&
               (sees_gpu(comm) ? comm.running != 0 || comm.in_p2p : unseen);
    });
}

/// How far an awaited rank has come toward the operation that the others wait in, and what it does now.
Detail describe_progress(const JobView& job, ProcRef id, const Wait& wait) {
    const Process& process = job.process(id);
    const auto as = [&](Detail::Kind kind) { return describe_rank(job, id, kind); };
    if (!job.in_sight(id)) return as(Detail::rank_state);
    if (std::ranges::count(wait.enqueued, id) != 0) return as(Detail::gpu_has_not_begun);
    if (wait.kind == WaitKind::library) return as(Detail::rank_state);
    if (!uses_nccl(process)) return as(Detail::no_nccl_call);
    if (wait.before_operations())
        return as(process.communicators.empty() ? Detail::no_init : Detail::not_joined);
    const auto comm = std::ranges::find(process.communicators, wait.comm->id, &Communicator::id);
    if (comm == process.communicators.end()) return as(Detail::not_issued);
    if (comm->state == CommunicatorState::aborted) return as(Detail::has_aborted);
    if (comm->state == CommunicatorState::destroyed) return as(Detail::has_destroyed);
    if (wait.kind == WaitKind::p2p) return as(Detail::not_posted);
    if (wait.kind == WaitKind::host_call) return as(Detail::not_called);
    Detail counted = as(wait.presumed ? Detail::graphs_launched : Detail::collectives_issued);
    const std::uint64_t issued = sees_gpu(*comm) ? comm->launches.count : comm->calls.count;
    counted.subject.count = static_cast<std::int64_t>(wait.presumed ? comm->replays : issued);
    counted.subject.total = static_cast<std::int64_t>(wait.comm->replays);
    return counted;
}

void describe(const JobView& job, const ProcRefs& ids, const Wait& wait, Details& details) {
    for (const ProcRef id : std::span(ids).first(std::min(ids.size(), max_described))) {
        details.push_back(describe_progress(job, id, wait));
        if (const Process* last = last_program_of(job.at(id)))
            details.push_back({Detail::last_program, {.exit = last->exit, .count = last->pid}});
    }
    if (ids.size() > max_described)
        details.push_back(
            {Detail::and_more, {.count = static_cast<std::int64_t>(ids.size() - max_described)}});
}

Absence absence_of(const JobView& job, const Stall& stall, const ProcRefs& ids, StallClass stall_class) {
    const Wait& wait = stall.wait_for(ids);
    Absence absence{.awaited = job.ids_of(ids),
                    .site = site_of(job, wait),
                    .doing = doing_of(job, ids.front()),
                    .support = support_for(job, stall, ids, stall_class)};
    const bool are_most = wait.kind == WaitKind::library
                              ? ids.size() > stall.waiters.size()
                              : wait.kind == WaitKind::collective && 2 * std::ssize(ids) > wait.comm->size;
    absence.is_majority = are_most && wait.enqueued.empty() && std::ranges::all_of(ids, [&](ProcRef id) {
                              return present_place(job.process(id)) == absence.support.place;
                          });
    describe(job, ids, wait, absence.support.details);
    return absence;
}

/// The communicator needs ranks that no task of this step can supply.
Absence never_launched(const JobView& job, const Stall& stall, const Wait& wait) {
    Absence absence{.site = site_of(job, wait),
                    .doing = Doing::never_launched,
                    .missing = std::ssize(wait.missing_ranks),
                    .total = std::ssize(job.ranks()),
                    .support = support_for(job, stall, {}, StallClass::unseen)};
    absence.support.details.push_back(
        {Detail::not_entered, {.total = wait.comm->size, .numbers = wait.missing_ranks}});
    if (absence.missing > absence.total || wait.comm->size <= absence.total) return absence;
    for (const int rank : wait.missing_ranks) {
        absence.awaited.push_back({.rank = rank});
    }
    return absence;
}

/// Of ranks that may belong to a subgroup, those that have not already finished with a group like it.
void narrow_guess(const JobView& job, const Wait& wait, ProcRefs& ids) {
    if (wait.comm == nullptr) return;
    const ProcRefs rest = only(ids, [&](ProcRef id) {
        return std::ranges::none_of(job.process(id).communicators, [&](const Communicator& comm) {
            return comm.serial == wait.comm->serial && comm.size == wait.comm->size && is_sound(comm);
        });
    });
    if (rest.size() == wait.needed) ids = rest;
}

/// A launcher stands for ranks that we have not seen, and the communicator's own count then names them.
void number_unseen_ranks(const JobView& job, const ProcRefs& ids, const Wait& wait, RankIds& awaited) {
    if (std::ranges::all_of(ids, [&](ProcRef id) { return job.at(id).rank.has_value(); })) return;
    const std::string& host = job.at(ids.front()).host();
    const bool one_host = std::ranges::all_of(ids, [&](ProcRef id) { return job.at(id).host() == host; });
    if (!one_host || wait.missing_ranks.empty() || wait.comm->size < std::ssize(job.ranks())) return;
    if (ids.size() != wait.awaited.size()) return;
    awaited.clear();
    for (const int rank : wait.missing_ranks) {
        awaited.push_back({.rank = rank, .host = host, .task = job.at(ids.front()).task->id});
    }
}

/// Whether a rank had been waiting with the others when its agent fell silent.
bool was_waiting(const JobView& job, ProcRef id, const Wait& wait) {
    const Process& process = job.process(id);
    return wait.comm != nullptr && job.at(id).task->heard_at - process.advanced_at >= min_wait &&
           std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
               return comm.id == wait.comm->id && comm.state == wait.comm->state &&
                      (wait.before_operations() ||
                       (job.has_unfinished(comm) && comm.running == wait.comm->running));
           });
}

/// Losing sight of a task says nothing about it, but one that never reported may never have started. Of
/// several, any may merely lack an agent, so they count only if they share a node.
bool may_never_have_started(const JobView& job, const ProcRefs& ids, const Wait& wait) {
    const Task& first = *job.at(ids.front()).task;
    const auto unreported_there = [&](ProcRef id) {
        const Task& task = *job.at(id).task;
        return task.contact == Contact::never &&
               (&task == &first || (!task.node.empty() && task.node == first.node));
    };
    const auto has_met_all = [&](ProcRef id) { return job.process(id).log.stage > InitStage::rendezvous; };
    return wait.before_operations() && std::ranges::all_of(ids, unreported_there) &&
           (wait.kind != WaitKind::init || !std::ranges::all_of(wait.waiters, has_met_all));
}

StallClass stall_class_of(const JobView& job, const Stall& stall, const Wait& wait) {
    const bool some_in_sight = std::ranges::any_of(stall.roots, [&](ProcRef id) { return job.in_sight(id); });
    const auto unknown = [&](ProcRef id) {
        const Condition condition = condition_of(job, id);
        if (condition == Condition::unseen) return !some_in_sight || !was_waiting(job, id, wait);
        return condition == Condition::unmeasured;
    };
    if (std::ranges::any_of(stall.roots, unknown)) return StallClass::unseen;
    // A kernel is named only as its stall is about to be ended, and naming it must not put that end off.
    if (std::ranges::any_of(stall.roots, [&](ProcRef id) { return !own_kernel(job.process(id)).empty(); }))
        return StallClass::stuck;
    // An idle rank may be waiting, by means of its own, for one that is at work.
    const ProcRefs held = stall.everyone();
    const bool work_goes_on = std::ranges::any_of(job.ranks(), [&](ProcRef id) {
        return !std::ranges::binary_search(held, id) && condition_of(job, id) == Condition::working;
    });
    return wait.before_operations() && !work_goes_on ? StallClass::stuck : StallClass::idle;
}

/// When an awaited rank may itself wait unseen, the chain of waits may end at any rank. So the stall counts
/// as work while any rank works, and is only as old as the last advance of any.
void allow_for_unseen_waits(const JobView& job, Support& support) {
    for (const ProcRef id : job.ranks()) {
        if (condition_of(job, id) == Condition::working) support.stall_class = StallClass::working;
        support.stalled_for = std::min(support.stalled_for, job.since(job.process(id).advanced_at));
    }
}

}  // namespace

Support support_for(const JobView& job, const Stall& stall, const ProcRefs& awaited, StallClass stall_class) {
    const Wait& lead = stall.wait_for(awaited);
    return {.certainty = lead.certainty,
            .details = describe_waits(job, stall, lead),
            .stall_class =
                stall_class == StallClass::working ? stall_class : std::min(stall_class, lead.max_class),
            .stalled_for = stall.age,
            .place = awaited.empty() ? "" : present_place(job.process(awaited.front()))};
}

Detail describe_rank(const JobView& job, ProcRef id, Detail::Kind kind) {
    return {kind, {.who = {job.id_of(id)}, .doing = doing_of(job, id), .exit = job.process(id).exit}};
}

Absence out_of_action(const JobView& job, const Stall& stall, ProcRefs roots) {
    Support support = support_for(job, stall, roots, StallClass::stuck);
    const bool unreachable = condition_of(job, roots.front()) == Condition::unreachable;
    const auto out_since = [&](ProcRef id) {
        return unreachable ? job.at(id).task->heard_at : job.process(id).state_since;
    };
    std::iter_swap(roots.begin(), std::ranges::min_element(roots, {}, out_since));
    const Seconds out_for = job.since(out_since(roots.front()));
    support.stalled_for = std::min(stall.age, out_for);
    support.details.push_back(unreachable ? Detail{Detail::kernel_silent, {.duration = out_for}}
                                          : describe_rank(job, roots.front()));
    if (unreachable) support.certainty = Certainty::likely;
    return {.awaited = job.ids_of(roots),
            .site = site_of(job, stall.wait_for(roots)),
            .doing = doing_of(job, roots.front()),
            .is_out_of_action = true,
            .support = std::move(support)};
}

/// The roots of a stall are only the ranks that the ledgers show no wait for, so this narrows them to those
/// that we dare to name. A root at work explains the whole stall, and then nothing is ended. Otherwise we
/// prefer the roots that some wait surely needs, that we can see, and that do not themselves wait where no
/// ledger shows it. If what is left may still be innocent, we report only the wait.
void observe_absence(const Stall& stall, Incident& incident) {
    const JobView& job = incident.job;
    const auto is = [&](Condition condition) {
        return [&, condition](ProcRef id) { return condition_of(job, id) == condition; };
    };
    const ProcRefs working = only(stall.roots, is(Condition::working));
    if (!working.empty() && !job.given_up_at()) {
        const Wait& wait = stall.wait_for(working);
        incident.absence = absence_of(job, stall, working, StallClass::working);
        incident.absence->may_be_waiting = wait.needed != 0 || std::ranges::any_of(working, [&](ProcRef id) {
                                               return may_be_inside(job, id);
                                           });
        return;
    }
    if (stall.roots.empty()) {
        incident.absence = never_launched(job, stall, *std::ranges::find_if(stall.waits, &Wait::unplaced));
        return;
    }

    ProcRefs ids = working.empty() ? stall.roots : working;
    const ProcRefs sure = stall.surely_awaited();
    ids = preferring(ids, [&](ProcRef id) { return std::ranges::binary_search(sure, id); });
    ids = preferring(ids, [&](ProcRef id) { return job.in_sight(id); });
    ids = preferring(ids, [&](ProcRef id) { return !may_be_inside(job, id); });
    ids = preferring(ids, [&](ProcRef id) { return !waits_elsewhere(job.process(id)); });
    const Wait& wait = stall.wait_for(ids);
    if (wait.needed != 0 && ids.size() > wait.needed) narrow_guess(job, wait, ids);

    const bool never_reported = may_never_have_started(job, ids, wait);
    const bool known = job.given_up_at() || std::ranges::none_of(ids, is(Condition::unmeasured));
    const bool nameable = (job.in_sight(ids.front()) ? known : never_reported) &&
                          (wait.needed == 0 || ids.size() <= wait.needed) && !may_be_inside(job, ids.front());
    if (!nameable) {
        Support& support = incident.open_wait.emplace(open_wait(job, stall, wait)).support;
        support.stall_class = std::min({StallClass::idle, wait.max_class, stall_class_of(job, stall, wait)});
        if (may_be_inside(job, ids.front())) allow_for_unseen_waits(job, support);
        return describe(job, ids, wait, support.details);
    }

    Absence& absence =
        incident.absence.emplace(absence_of(job, stall, ids, stall_class_of(job, stall, wait)));
    absence.waiters = job.ids_of(wait.waiters);
    absence.issued = ids == wait.enqueued;
    if (never_reported) absence.support.certainty = Certainty::possible;
    if (!never_reported || ids.size() == 1) number_unseen_ranks(job, ids, wait, absence.awaited);
    for (const ProcRef id : stall.roots) {
        // A script has been idle only since its last program ended.
        const Process* program = last_program_of(job.at(id));
        const auto worked = std::max(last_work(job.process(id)),
                                     program != nullptr ? std::optional(program->exit->at) : std::nullopt);
        if (worked && !job.given_up_at())
            absence.support.stalled_for = std::min(absence.support.stalled_for, job.since(*worked));
    }
    if (wait.guessed && wait.max_class == StallClass::unseen)
        absence.support.details.push_back({Detail::membership_guessed});
}

}  // namespace nccl_diag
