#include <map>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {

void rank_frozen(const Incident& incident, Verdicts& verdicts) {
    static const std::map<Doing, Reason> reasons{{Doing::stopped, Reason::rank_stopped},
                                                 {Doing::in_d_state, Reason::rank_in_d_state},
                                                 {Doing::ignores_ras, Reason::rank_ignores_ras},
                                                 {Doing::misses_completions, Reason::rank_misses_completions},
                                                 {Doing::watchdog_stuck, Reason::rank_watchdog_stuck}};
    if (!incident.absence || !incident.absence->is_out_of_action ||
        !reasons.contains(incident.absence->doing))
        return;
    const Absence& absence = *incident.absence;
    verdicts.push_back(verdict_on(reasons.at(absence.doing), {.who = absence.awaited, .site = absence.site},
                                  absence.support));
    // A file system or a driver that does not answer is the node's.
    if (absence.doing == Doing::in_d_state) verdicts.back().requeue = Requeue::without_culprits;
}

}  // namespace nccl_diag::rules
