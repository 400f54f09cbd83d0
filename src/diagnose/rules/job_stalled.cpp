#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {

void job_stalled(const Incident& incident, Verdicts& verdicts) {
    if (!incident.still_job) return;
    const StillJob& still = *incident.still_job;
    verdicts.push_back(verdict_on(still.is_finished ? Reason::never_exits : Reason::job_stands_still,
                                  {.who = still.odd,
                                   .others = still.ranks,
                                   .count = std::ssize(still.ranks),
                                   .duration = still.support.stalled_for,
                                   .place = still.support.place},
                                  still.support));
}

}  // namespace nccl_diag::rules
