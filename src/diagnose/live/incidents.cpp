#include "diagnose/live/incidents.h"

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/live_events.h"
#include "diagnose/live/observations.h"
#include "diagnose/live/process_groups.h"

namespace nccl_diag {
namespace {

/// A device's error may come this long before the last rank runs out of things to do.
constexpr Seconds error_lead = 30;

Incident live_incident(const JobView& job, ProcRefs procs) {
    return {.job = job,
            .live = true,
            .procs = std::move(procs),
            .world_size = static_cast<int>(job.ranks().size())};
}

/// For an incident on which some rule is sure to speak.
Verdict explained_verdict(const Incident& incident) {
    Verdict verdict = judge(incident).at(0);
    explain_culprit(incident.job, verdict);
    return verdict;
}

ProcRefs in_condition(const JobView& job, const ProcRefs& ids, Condition condition) {
    return only(ids, [&](ProcRef id) { return condition_of(job, id) == condition; });
}

/// Whether a rank is awaited only because NCCL itself holds it or has failed it.
bool is_held_by_nccl(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (job.dead(id)) return died_after_error(process);
    // Without the profiler, a rank that waits for its GPU may be inside an operation that others have left.
    const bool may_be_inside = waits_for_gpu(job, id) && !holds_own_gpu(process);
    return std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
        return comm.in_call || comm.error != 0 || (may_be_inside && !sees_gpu(comm));
    });
}

/// A rank whose GPU fails usually learns of it from CUDA and exits, with no word from NCCL.
void add_gpu_errors_before_death(const JobView& job, const ProcRefs& dead, LiveEvents& events) {
    if (job.failed(dead.front())) events.add_node_errors(dead, job.process(dead.front()).started_at, true);
}

/// Adds what may have stopped the transport. A rank that is merely late is not explained by an error
/// elsewhere, nor one that works by any error at all.
void observe_transport(const Stall& stall, Incident& incident, LiveEvents& events) {
    const JobView& job = incident.job;
    const bool held = std::ranges::all_of(stall.roots, [&](ProcRef id) { return is_held_by_nccl(job, id); });
    if (held && moves_bytes(job, stall)) return;
    const ProcRefs suspects =
        held ? incident.procs : only(in_condition(job, stall.roots, Condition::idle), [&](ProcRef id) {
            return present_wait(job.process(id)) != KnownWait::none;
        });
    const Moment since = job.now() + -(stall.age + error_lead);
    events.add_rank_errors(suspects, since);
    events.add_node_errors(suspects, since);
    incident.held_by_nccl = held;
    if (held) observe_differences(incident.procs, incident);
}

void observe_without_roots(const Stall& stall, Incident& incident, LiveEvents& events) {
    if (!moves_bytes(incident.job, stall) && observe_cycle(stall, incident)) return;
    const auto unplaced = std::ranges::find_if(stall.waits, &Wait::unplaced);
    if (unplaced != stall.waits.end() && !unplaced->missing_ranks.empty())
        return observe_absence(stall, incident);
    observe_transport(stall, incident, events);
    const Wait* inside = stall.inside();
    incident.open_wait = open_wait(incident.job, stall,
                                   unplaced != stall.waits.end() ? *unplaced
                                   : inside != nullptr           ? *inside
                                                                 : stall.waits.front());
}

/// A root that died of its own doing, lost its node or was stopped explains the stall by itself, and the
/// errors that the others see are its effects. For any other root the transport is looked at too.
void observe_roots(const Stall& stall, Incident& incident, LiveEvents& events) {
    const JobView& job = incident.job;
    ProcRefs sure = stall.surely_awaited();
    if (sure.empty() && stall.roots.size() <= stall.wait_for(stall.roots).needed) sure = stall.roots;
    if (!sure.empty() && stall.wait_for(sure).kind == WaitKind::collective &&
        std::ranges::none_of(sure, [&](ProcRef id) { return job.failed(id); }))
        incident.finished = sure.front();

    const ProcRefs dead = in_condition(job, sure, Condition::dead);
    const auto observe_death = [&] {
        const ProcRefs first = first_to_die(job, dead);
        add_gpu_errors_before_death(job, first, events);
        incident.deaths = {death_in_stall(job, stall, first)};
    };
    if (!std::ranges::all_of(dead, [&](ProcRef id) { return died_after_error(job.process(id)); }))
        return observe_death();
    for (const Condition condition : {Condition::unreachable, Condition::stopped}) {
        if (const ProcRefs out = in_condition(job, sure, condition); !out.empty()) {
            incident.absence = out_of_action(job, stall, out);
            return;
        }
    }

    observe_transport(stall, incident, events);
    if (!dead.empty()) return observe_death();
    const ProcRefs in_d_state = in_condition(job, sure, Condition::in_kernel);
    if (in_d_state.empty() || !in_condition(job, stall.roots, Condition::working).empty())
        return observe_absence(stall, incident);
    incident.absence = out_of_action(job, stall, in_d_state);
}

/// Adds what the set-up of `procs` says, and gives the verdict that takes precedence.
std::optional<Verdict> judge_with(Incident& incident, LiveEvents& events, const ProcRefs& procs) {
    incident.events = events.index();
    if (std::optional<SetupFault> fault = wrong_setting(incident.job, procs))
        incident.setup_faults.push_back(std::move(*fault));
    for (const Reason clash : {Reason::releases_clash, Reason::networks_clash}) {
        if (std::ranges::count(incident.events.all(), clash, &FaultEvent::reason) != 0)
            observe_clash(clash, incident);
    }
    std::vector<Verdict> verdicts = judge(incident);
    if (!verdicts.empty()) explain_culprit(incident.job, verdicts.front());
    return verdicts.empty() ? std::nullopt : std::optional(std::move(verdicts.front()));
}

}  // namespace

Verdict judge_stall(const JobView& job, const Stall& stall) {
    Incident incident = live_incident(job, stall.everyone());
    LiveEvents events(job);
    events.add_setup_warnings(incident.procs);
    incident.group_disagreement = compare_groups(job, job.evidence().large ? incident.procs : job.ranks());
    if (stall.roots.empty()) {
        observe_without_roots(stall, incident, events);
    } else {
        observe_roots(stall, incident, events);
    }
    Verdict verdict =
        judge_with(incident, events, incident.procs).value_or(Verdict{.reason = Reason::awaited_unknown});
    if (verdict.stall_class != StallClass::none) return verdict;

    // The verdict rests on an event or a setting, and so does not yet say how the ranks wait.
    const bool any_dead = std::ranges::any_of(incident.procs, [&](ProcRef id) { return job.dead(id); });
    const bool hopeless = any_dead || verdict.reason == Reason::extra_collective;
    const Support waits =
        support_for(job, stall, stall.roots, hopeless ? StallClass::forever : StallClass::stuck);
    verdict.details.insert(verdict.details.begin(), waits.details.front());
    verdict.stall_class = waits.stall_class;
    verdict.stalled_for = waits.stalled_for;
    for (const Death& death : incident.deaths) {
        if (verdict.reason == Reason::software_differs)
            break;  // The rank that noticed may be on either side.
        verdict.details.push_back(
            {Detail::rank_state, {.who = {death.who.front()}, .doing = Doing::ended, .exit = death.exit}});
        if (verdict.cause == Cause::gpu_error && death.kind == Death::Kind::own_failure)
            verdict.stalled_for = death.support.stalled_for;
    }
    return verdict;
}

std::optional<Verdict> judge_failure(const JobView& job) {
    Incident incident = live_incident(job, job.ranks());
    LiveEvents events(job);
    events.add_setup_warnings(job.procs());
    if (const ProcRefs first = first_fatal_deaths(job); !first.empty()) {
        add_gpu_errors_before_death(job, first, events);
        if (std::optional<Death> death = fatal_death(job, first)) {
            incident.deaths = {std::move(*death)};
            incident.finished = first.front();
        }
    }
    ProcRefs failed = only(job.procs(), [&](ProcRef id) {
        return incident.deaths.empty() && job.dead(id) && job.process(id).exit->at >= job.recovered_at() &&
               died_after_error(job.process(id));
    });
    events.add_rank_errors(failed, job.recovered_at());
    if (!failed.empty()) events.add_node_errors(job.ranks(), job.recovered_at());
    incident.held_by_nccl = !failed.empty() && !failed_by_cancellation(job, failed);
    if (incident.held_by_nccl) observe_differences(failed, incident);
    std::optional<Verdict> verdict = judge_with(incident, events, job.procs());
    if (verdict || !incident.held_by_nccl) return verdict;

    verdict = verdict_on(Reason::nccl_returned_error, {.others = job.ids_of(failed)}, {Certainty::possible});
    const ProcRef first = std::ranges::min(failed, {}, [&](ProcRef id) {
        const auto& own = job.process(id).log.events;
        return own.empty() ? job.now() : own.front().at;
    });
    if (const auto& own = job.process(first).log.events; !own.empty())
        cite(verdict->details, own.front().quote, job.id_of(first));
    // A closed connection is the effect of something that was not seen, and no error of NCCL's own.
    if (std::ranges::count(job.process(first).log.events, FaultKind::peer_closed, &FaultEvent::kind) != 0)
        set_cause(*verdict, Cause::unknown);
    return verdict;
}

std::optional<Verdict> judge_devices(const JobView& job) {
    LiveEvents events(job);
    events.add_rank_errors(job.procs(), {});
    events.add_node_errors(job.ranks(), {});
    Incident incident = live_incident(job, {});
    incident.events = EventIndex(
        events.index().of({FaultKind::gpu_error, FaultKind::gpu_full, FaultKind::port_down,
                           FaultKind::link_failed, FaultKind::rdma_error, FaultKind::peer_closed}));
    for (Verdict& verdict : judge(incident)) {
        if (verdict.cause == Cause::gpu_error || verdict.cause == Cause::rdma_error)
            return std::move(verdict);
    }
    return std::nullopt;
}

Verdict judge_disagreement(const JobView& job, Disagreement disagreement) {
    Incident incident = live_incident(job, {});
    incident.disagreement = std::move(disagreement);
    return explained_verdict(incident);
}

std::optional<Verdict> judge_still_job(const JobView& job) {
    Incident incident = live_incident(job, {});
    incident.still_job = still_job(job);
    if (!incident.still_job) return std::nullopt;
    return explained_verdict(incident);
}

}  // namespace nccl_diag
