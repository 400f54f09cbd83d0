#include <algorithm>
#include <csignal>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {

/// The pages of a segment for which /dev/shm has no room fail only when they are first touched, with SIGBUS.
/// NCCL's own warning about that folder is a fault of the set-up.
void shm_exhausted(const Incident& incident, Verdicts& verdicts) {
    const auto is_connecting = [&](ProcRef id) {
        const InitStage stage = incident.job.process(id).log.stage;
        return stage == InitStage::channels || stage == InitStage::connecting;
    };
    for (const Death& death : incident.deaths) {
        if (!death.exit || death.exit->signal != SIGBUS ||
            std::ranges::none_of(incident.procs, is_connecting))
            continue;
        verdicts.push_back(
            verdict_on(Reason::bus_error_in_connect, {.who = death.who, .exit = death.exit}, death.support));
        verdicts.back().certainty = Certainty::possible;
    }
}

}  // namespace nccl_diag::rules
