#include <algorithm>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

Reason reason_for(const Incident& incident, const Absence& absence) {
    const StallClass stall_class = absence.support.stall_class;
    if (absence.doing == Doing::never_launched) return Reason::never_launched;
    if (stall_class == StallClass::working)
        return absence.may_be_waiting || absence.is_majority ? Reason::some_rank_at_work
                                                             : Reason::rank_at_work;
    if (absence.issued) return Reason::gpu_never_began;
    if (absence.doing == Doing::never_reported && absence.awaited.size() > 1)
        return Reason::node_never_reported;
    // A rank that sleeps after init may well come by itself, so we do not say "never".
    if (stall_class == StallClass::idle && !incident.job.given_up_at()) return Reason::rank_idle;
    if (!incident.live && absence.site.kind == SiteKind::store_join) return Reason::never_joined_store;
    if (!incident.live && absence.site.kind == SiteKind::store_id) return Reason::never_gave_id;
    if (absence.site.before_operations()) return Reason::never_arrived;
    if (absence.at_several_sites) return Reason::never_entered_groups;
    return absence.site.is_p2p() ? Reason::never_matched : Reason::never_entered;
}

Detail::Kind advice_for(const Absence& absence) {
    if (absence.doing == Doing::never_reported || absence.doing == Doing::unwatched)
        return Detail::check_task;
    if (absence.issued) return Detail::find_gpu_work;
    return absence.site.before_operations() ? Detail::blocked_before_init : Detail::find_branch;
}

}  // namespace

/// Gives rank-missing for ranks that are awaited before or in NCCL's init, and rank-behind after it.
void absent_ranks(const Incident& incident, Verdicts& verdicts) {
    if (!incident.absence || incident.absence->is_out_of_action) return;
    const Absence& absence = *incident.absence;
    if (!incident.live && absence.site.kind == SiteKind::store_join && absence.awaited.empty()) return;
    Verdict& verdict = verdicts.emplace_back(verdict_on(reason_for(incident, absence),
                                                        {.who = absence.awaited,
                                                         .others = absence.waiters,
                                                         .site = absence.site,
                                                         .doing = absence.doing,
                                                         .count = absence.missing,
                                                         .total = absence.total,
                                                         .duration = absence.support.stalled_for,
                                                         .place = absence.support.place},
                                                        absence.support));
    set_cause(verdict, absence.site.before_operations() ? Cause::rank_missing : Cause::rank_behind);
    if (verdict.reason == Reason::node_never_reported)
        verdict.culprits = culprits_of(hosts_of(absence.awaited));
    // A majority at one place may all be held there, or the few that wait may have issued a collective too
    // many.
    if (absence.is_majority || absence.may_be_waiting) verdict.culprits.clear();
    if (verdict.stall_class == StallClass::working) return;
    if (absence.is_majority) {
        verdict.certainty = std::max(verdict.certainty, Certainty::likely);
        verdict.next = {{Detail::either_side, verdict.subject}};
    } else if (absence.doing != Doing::unknown && absence.doing != Doing::never_launched) {
        verdict.next = {{advice_for(absence), {.who = {absence.awaited.front()}, .place = verdict.place}}};
    } else if (absence.is_snapshot) {
        verdict.next = {{Detail::usual_advice}, {Detail::ask_ras_again}};
    }
}

}  // namespace nccl_diag::rules
