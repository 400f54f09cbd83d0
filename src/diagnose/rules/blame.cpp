#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"

namespace nccl_diag {

Verdict blame(const JobView& job, const Stall& stall, const ProcRefs& culprits, Cause cause,
              StallClass stall_class) {
    const Wait& lead = stall.wait_for(culprits);
    return {.cause = cause,
            .certainty = lead.certainty,
            .culprits = job.culprits(culprits),
            .details = waits_text(job, stall, lead),
            .stall_class =
                stall_class == StallClass::working ? stall_class : std::min(stall_class, lead.max_class),
            .stalled_for = stall.age,
            .place = culprits.empty() ? "" : present_place(job.process(culprits.front()))};
}

std::string stage_of(const Wait& wait) {
    if (wait.what == own_code_before_init) return wait.what;
    if (wait.before_operations()) return "NCCL init";
    return wait.kind == WaitKind::p2p ? "a send or receive" : wait.what.substr(0, wait.what.find(','));
}

}  // namespace nccl_diag
