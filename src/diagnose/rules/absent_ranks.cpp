#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"
#include "diagnose/live/relaunches.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_described = 4;

template <class Test>
ProcRefs those(const ProcRefs& ids, Test test) {
    ProcRefs found;
    std::ranges::copy_if(ids, std::back_inserter(found), test);
    return found;
}

template <class Test>
void prefer(ProcRefs& ids, Test test) {
    if (ProcRefs found = those(ids, test); !found.empty()) ids = std::move(found);
}

/// A rank held in MPI or in the store is itself waiting, for whichever is not.
bool waits_elsewhere(const Process& process) {
    const KnownWait wait = present_wait(process).value_or(KnownWait::none);
    return wait != KnownWait::none && wait != KnownWait::cuda && wait != KnownWait::nccl;
}

/// Whether it may itself be held in an earlier operation, which only a profiler or a stack would show.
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

std::string progress_text(const Process& process, const Wait& wait, bool enqueued) {
    if (enqueued) return "has issued it, but its GPU has not begun it,";
    if (!uses_nccl(process)) return "has made no NCCL call";
    if (wait.before_operations())
        return process.communicators.empty() ? "has not begun init" : "has not joined this communicator";
    const auto comm = std::ranges::find(process.communicators, wait.comm->id, &Communicator::id);
    if (comm == process.communicators.end()) return "has not issued it";
    if (comm->state == CommunicatorState::aborted) return "has aborted this communicator";
    if (comm->state == CommunicatorState::destroyed) return "has destroyed this communicator";
    if (wait.kind == WaitKind::p2p) return "has not posted the other half";
    if (wait.kind == WaitKind::host_call) return "has not called it";
    if (wait.presumed)
        return fmt::format("has launched {} to the others' {}", count_text(comm->replays, "graph"),
                           wait.comm->replays);
    return "has issued " +
           count_text(sees_gpu(*comm) ? comm->launches.count : comm->calls.count, "collective");
}

void describe(const JobView& job, const ProcRefs& ids, const Wait& wait, Verdict& verdict) {
    for (std::size_t i = 0; i < std::min(ids.size(), max_described); ++i) {
        const ProcRef id = ids[i];
        const bool enqueued = std::ranges::count(wait.enqueued, id) != 0;
        const std::string progress =
            job.in_sight(id) ? progress_text(job.process(id), wait, enqueued) + " and " : "";
        verdict.details.push_back(
            fmt::format("{} {}{}", identity_text(job, id), progress, doing_text(job, id)));
        if (const Process* last = last_program_of(job.at(id))) {
            verdict.details.push_back(
                fmt::format("its last program (pid {}) {}", last->pid, exit_text(*last->exit)));
        }
    }
    if (ids.size() > max_described)
        verdict.details.push_back(fmt::format("and {} more", ids.size() - max_described));
}

std::string advice(const JobView& job, ProcRef id, const Wait& wait, const std::string& place) {
    const std::string who = job.short_name({id});
    const std::string where = place.empty() ? "" : " at " + place;
    if (!job.in_sight(id))
        return fmt::format("Check that task {} started on its node, and that nccl-diag is installed there.",
                           job.at(id).task->id);
    if (std::ranges::count(wait.enqueued, id) != 0) {
        return fmt::format(
            "The GPU of {} is held by earlier work: look for a kernel or stream wait that never ends, "
            "with CUDA_LAUNCH_BLOCKING=1.",
            who);
    }
    if (wait.before_operations()) {
        return fmt::format("{} is blocked in your code{}. It has not reached the network.", who, where);
    }
    return fmt::format(
        "{} is held in your code{}. Look for a branch, a loop count or an input that differs between ranks.",
        who, where);
}

Cause cause_of(const Wait& wait) {
    return wait.before_operations() ? Cause::rank_missing : Cause::rank_behind;
}

/// If most of a communicator's ranks are at one place, they may all be held there, or the few that wait
/// for them may have issued a collective too many.
bool are_majority_together(const JobView& job, const ProcRefs& ids, const Wait& wait) {
    const std::string place = present_place(job.process(ids.front()));
    return wait.kind == WaitKind::collective && wait.enqueued.empty() &&
           2 * std::ssize(ids) > wait.comm->size &&
           std::ranges::all_of(ids, [&](ProcRef id) { return present_place(job.process(id)) == place; });
}

Verdict still_working(const JobView& job, const Stall& stall, const ProcRefs& working) {
    const Wait& wait = stall.wait_for(working);
    Verdict verdict = blame(job, stall, working, cause_of(wait), StallClass::working);
    verdict.summary = fmt::format("the others wait in {} for {}, which {}", stage_of(wait), job.name(working),
                                  doing_text(job, working.front()));
    if (wait.needed != 0 || are_majority_together(job, working, wait) ||
        std::ranges::any_of(working, [&](ProcRef id) { return may_be_inside(job, id); })) {
        verdict.culprits.clear();
        verdict.summary = fmt::format("some ranks wait in {} while {} {}", stage_of(wait), job.name(working),
                                      doing_text(job, working.front()));
    }
    describe(job, working, wait, verdict);
    return verdict;
}

/// The communicator needs ranks that no task of this step can supply.
Verdict never_started(const JobView& job, const Stall& stall, const Wait& wait) {
    Verdict verdict = blame(job, stall, {}, Cause::rank_missing, StallClass::unseen);
    verdict.summary = fmt::format("NCCL init waits for {} that this step does not have",
                                  count_text(wait.missing_ranks.size(), "rank"));
    verdict.details.push_back(fmt::format("the communicator has size {}, and its ranks {} have not entered",
                                          wait.comm->size, ranges_text(wait.missing_ranks)));
    verdict.next = {
        fmt::format("Compare the world size that the program passes to NCCL with the {} launched. If the "
                    "others run in another step, look there.",
                    count_text(job.ranks().size(), "rank"))};
    if (wait.missing_ranks.size() <= job.ranks().size() && wait.comm->size > std::ssize(job.ranks())) {
        for (const int rank : wait.missing_ranks) {
            verdict.culprits.push_back({.rank = rank});
        }
    }
    return verdict;
}

/// Of ranks that may belong to a subgroup, those that have not already finished with a group like it.
void narrow_guess(const JobView& job, const Wait& wait, ProcRefs& ids) {
    if (wait.comm == nullptr) return;
    const ProcRefs rest = those(ids, [&](ProcRef id) {
        return std::ranges::none_of(job.process(id).communicators, [&](const Communicator& comm) {
            return comm.serial == wait.comm->serial && comm.size == wait.comm->size && is_sound(comm);
        });
    });
    if (rest.size() == wait.needed) ids = rest;
}

/// A launcher stands for ranks that we have not seen, and the communicator's own count then names them.
void number_unseen_ranks(const JobView& job, const ProcRefs& ids, const Wait& wait, Verdict& verdict) {
    if (std::ranges::all_of(ids, [&](ProcRef id) { return job.at(id).rank.has_value(); })) return;
    const std::string& host = job.at(ids.front()).host();
    const bool one_host = std::ranges::all_of(ids, [&](ProcRef id) { return job.at(id).host() == host; });
    if (!one_host || wait.missing_ranks.empty() || wait.comm->size < std::ssize(job.ranks())) return;
    if (ids.size() != wait.awaited.size()) return;
    verdict.culprits.clear();
    for (const int rank : wait.missing_ranks) {
        verdict.culprits.push_back({.rank = rank, .host = host});
    }
    verdict.summary =
        fmt::format("rank{} {} on {} never arrived in NCCL init", wait.missing_ranks.size() == 1 ? "" : "s",
                    ranges_text(wait.missing_ranks), host);
}

/// Whether it had been waiting with the others when we lost sight of it.
bool was_waiting(const JobView& job, ProcRef id, const Wait& wait) {
    const Process& process = job.process(id);
    return wait.comm != nullptr && job.at(id).task->heard_at - process.advanced_at >= min_wait &&
           std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
               return comm.id == wait.comm->id && comm.state == wait.comm->state &&
                      (wait.before_operations() ||
                       (job.has_unfinished(comm) && comm.running == wait.comm->running));
           });
}

/// Losing sight of a task says nothing about it, but one that never spoke may never have started. Of several,
/// any may merely lack an agent, so they count only if they share a node.
bool is_missing_unheard(const JobView& job, const ProcRefs& ids, const Wait& wait) {
    const Task& first = *job.at(ids.front()).task;
    const auto unheard_there = [&](ProcRef id) {
        const Task& task = *job.at(id).task;
        return task.contact == Contact::never &&
               (&task == &first || (!task.node.empty() && task.node == first.node));
    };
    const auto has_met_all = [&](ProcRef id) { return job.process(id).log.stage > InitStage::rendezvous; };
    return wait.before_operations() && std::ranges::all_of(ids, unheard_there) &&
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
    // An idle rank may be waiting, by means of its own, for one that is at work.
    const ProcRefs held = stall.everyone();
    const bool work_goes_on = std::ranges::any_of(job.ranks(), [&](ProcRef id) {
        return !std::ranges::binary_search(held, id) && condition_of(job, id) == Condition::working;
    });
    return wait.before_operations() && !work_goes_on ? StallClass::stuck : StallClass::idle;
}

/// The part of the chain that cannot be seen may end at any rank that is at work or has just moved.
void allow_for_unseen_waits(const JobView& job, Verdict& verdict) {
    for (const ProcRef id : job.ranks()) {
        if (condition_of(job, id) == Condition::working) verdict.stall_class = StallClass::working;
        verdict.stalled_for = std::min(verdict.stalled_for, job.since(job.process(id).advanced_at));
    }
}

}  // namespace

Verdict absent_ranks(const JobView& job, const Stall& stall) {
    const auto is = [&](Condition condition) {
        return [&, condition](ProcRef id) { return condition_of(job, id) == condition; };
    };
    const ProcRefs working = those(stall.roots, is(Condition::working));
    if (!working.empty() && !job.given_up_at()) return still_working(job, stall, working);
    if (stall.roots.empty())
        return never_started(job, stall, *std::ranges::find_if(stall.waits, &Wait::unplaced));

    ProcRefs ids = working.empty() ? stall.roots : working;
    if (const ProcRefs sure = stall.surely_awaited(); !sure.empty()) {
        prefer(ids, [&](ProcRef id) { return std::ranges::binary_search(sure, id); });
    }
    prefer(ids, [&](ProcRef id) { return job.in_sight(id); });
    prefer(ids, [&](ProcRef id) { return !may_be_inside(job, id); });
    prefer(ids, [&](ProcRef id) { return !waits_elsewhere(job.process(id)); });
    const Wait& wait = stall.wait_for(ids);
    if (wait.needed != 0 && ids.size() > wait.needed) narrow_guess(job, wait, ids);

    const bool never_spoke = is_missing_unheard(job, ids, wait);
    const bool known = job.given_up_at() || std::ranges::none_of(ids, is(Condition::unmeasured));
    const bool nameable = (job.in_sight(ids.front()) ? known : never_spoke) &&
                          (wait.needed == 0 || ids.size() <= wait.needed) && !may_be_inside(job, ids.front());
    if (!nameable) {
        Verdict verdict = unexplained(job, stall, wait);
        verdict.stall_class = std::min({StallClass::idle, wait.max_class, stall_class_of(job, stall, wait)});
        if (may_be_inside(job, ids.front())) allow_for_unseen_waits(job, verdict);
        describe(job, ids, wait, verdict);
        return verdict;
    }

    Verdict verdict = blame(job, stall, ids, cause_of(wait), stall_class_of(job, stall, wait));
    if (never_spoke) verdict.certainty = Certainty::possible;
    for (const ProcRef id : stall.roots) {
        if (const auto worked = last_work(job.process(id)); worked && !job.given_up_at()) {
            verdict.stalled_for = std::min(verdict.stalled_for, job.since(*worked));
        }
    }
    verdict.summary = fmt::format("{} never {} {}", job.name(ids),
                                  wait.before_operations()     ? "arrived in"
                                  : wait.kind == WaitKind::p2p ? "matched"
                                                               : "entered",
                                  stage_of(wait));
    if (ids == wait.enqueued) {
        verdict.summary = fmt::format("the GPU of {} never began {}", job.name(ids), stage_of(wait));
    }
    number_unseen_ranks(job, ids, wait, verdict);
    if (never_spoke && ids.size() > 1) {
        const std::string& host = job.at(ids.front()).host();
        verdict.culprits = {{.host = host}};
        verdict.summary =
            fmt::format("{} waits for {}, from which no task has reported", stage_of(wait), host);
    }
    if (verdict.stall_class == StallClass::idle && !job.given_up_at() && ids != wait.enqueued) {
        // A rank that sleeps after init may well come by itself.
        verdict.summary =
            fmt::format("{} {} waited {} in {} for {}{}", job.short_name(wait.waiters),
                        wait.waiters.size() == 1 ? "has" : "have", duration_text(verdict.stalled_for),
                        stage_of(wait), job.name(ids), verdict.place.empty() ? "" : " at " + verdict.place);
    }
    describe(job, ids, wait, verdict);
    if (wait.guessed && wait.max_class == StallClass::unseen)
        verdict.details.emplace_back(
            "who belongs to this communicator is a guess: its other ranks may run elsewhere");
    verdict.next = {advice(job, ids.front(), wait, verdict.place)};
    if (are_majority_together(job, ids, wait)) {
        verdict.culprits.clear();
        verdict.certainty = std::max(verdict.certainty, Certainty::likely);
        verdict.next = {
            fmt::format("Either only {} issued this collective, or {} are all held in your code{}.",
                        job.short_name(wait.waiters), job.short_name(ids),
                        verdict.place.empty() ? "" : " at " + verdict.place)};
    }
    return verdict;
}

}  // namespace nccl_diag
