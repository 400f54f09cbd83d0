#include <algorithm>
#include <csignal>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

Reason reason_for(Death::Kind kind) {
    switch (kind) {
        case Death::Kind::own_failure:
            return Reason::rank_failed;
        case Death::Kind::own_failure_first:
            return Reason::rank_failed_first;
        case Death::Kind::first_to_end:
            return Reason::rank_ended_first;
        case Death::Kind::left_comm:
            return Reason::rank_left;
        case Death::Kind::finished:
            return Reason::rank_finished_early;
        case Death::Kind::last_error:
            return Reason::last_error;
        case Death::Kind::after_error:
        case Death::Kind::after_peer:
            break;
    }
    return Reason::rank_ended_after_error;
}

Detail::Kind advice_for(const Death& death, bool is_live) {
    const Exit exit = death.exit.value_or(Exit());
    if (death.reason || death.kind == Death::Kind::left_comm || death.kind == Death::Kind::finished)
        return Detail::usual_advice;
    if (death.kind == Death::Kind::after_peer) return Detail::find_first_error;
    if (exit.out_of_memory) return Detail::more_memory;
    if (exit.signal == SIGKILL) return Detail::find_killer;
    if (exit.signal == SIGBUS) return Detail::check_mappings;
    if (!death.exit) return Detail::fix_error;
    if (exit.signal == SIGSEGV && !is_live) return Detail::find_crash;
    return exit.status == 0 ? Detail::find_early_return : Detail::read_last_output;
}

/// The job has at least this many ranks.
int known_size(const Incident& incident) {
    int size = std::max(incident.world_size, incident.workers);
    for (const ProcRef id : incident.procs) {
        size = std::max(size, incident.job.at(id).rank.value_or(0) + 1);
    }
    return size;
}

Verdict verdict_on_death(const Incident& incident, Death death) {
    // The exception of a job's only rank is that of every rank, and says nothing of the host.
    for (RankId& id : death.who) {
        if (!incident.live && !death.exit && id.rank == 0 && known_size(incident) <= 1) id.host.clear();
    }
    Verdict verdict = verdict_on(death.reason.value_or(reason_for(death.kind)),
                                 {.who = death.who,
                                  .site = death.site,
                                  .exit = death.exit,
                                  .name = death.exception,
                                  .place = incident.live ? "" : death.support.place},
                                 death.support);
    // If all fail alike, no rank has brought the others down.
    const auto ranks = std::ranges::count_if(verdict.culprits,
                                             [](const Culprit& culprit) { return culprit.rank.has_value(); });
    verdict.subject.is_every_rank =
        !incident.live && (death.is_every_worker || (ranks > 1 && ranks >= known_size(incident)));
    if (incident.world_size == 0) verdict.subject.count = std::max<std::int64_t>(ranks, 1);
    if (verdict.subject.is_every_rank || death.kind == Death::Kind::after_peer) verdict.culprits.clear();
    if (death.kind == Death::Kind::after_peer) verdict.certainty = Certainty::possible;
    verdict.next = {
        {advice_for(death, incident.live),
         {.who = verdict.culprits.empty() ? RankIds() : RankIds{death.who.front()}, .place = verdict.place}}};

    // These signals come from outside the program, so it may well run on the same nodes again.
    const Exit exit = death.exit.value_or(Exit());
    if (!verdict.culprits.empty() && !exit.out_of_memory && (exit.signal == SIGKILL || exit.signal == SIGBUS))
        verdict.requeue = Requeue::same_nodes;
    return verdict;
}

/// Connections closed before any timeout, and nothing shows whose end did it.
void add_unseen_death(const EventIndex& events, Verdicts& verdicts) {
    // What its workers say after a launcher has begun to end them is left out already, but its own reason is
    // not.
    const Events ends = events.of({FaultKind::cancelled});
    const auto is_launchers_reason = [&](const FaultEvent* event) {
        return !ends.empty() && ends.front()->code == cancelled_by_launcher && !ends.front()->reason &&
               ends.front()->quote.file == event->quote.file;
    };
    const Events closed = only(events.of({FaultKind::peer_closed}), [&](const FaultEvent* event) {
        return !event->inconclusive && (!events.may_follow_the_end(*event) || is_launchers_reason(event));
    });
    if (closed.empty() || events.onset({FaultKind::timed_out}).precedes(*closed.front()) == true) return;
    const FaultEvent* with_peer =
        preferring(closed, [](const FaultEvent* event) { return !event->peer.empty(); }).front();
    verdicts.push_back(verdict_on(Reason::unseen_death, {.name = with_peer->peer}, {Certainty::possible}));
    cite(verdicts.back().details, closed);
}

}  // namespace

void rank_died(const Incident& incident, Verdicts& verdicts) {
    for (const Death& death : incident.deaths) {
        verdicts.push_back(verdict_on_death(incident, death));
    }
    // The live front end sees every rank's end, so it needs no such guess.
    if (!incident.live) add_unseen_death(incident.events, verdicts);
}

}  // namespace nccl_diag::rules
