
#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {

void node_lost(const Incident& incident, Verdicts& verdicts) {
    if (const Events failures = incident.events.of({FaultKind::node_failed}); !failures.empty()) {
        verdicts.push_back(
            verdict_on(Reason::node_failed, {.who = hosts_of(origins_of(failures))}, {Certainty::proved}));
        cite(verdicts.back().details, failures);
    }
    const std::optional<Absence>& absence = incident.absence;
    if (absence && absence->is_out_of_action && absence->doing == Doing::unreachable)
        verdicts.push_back(verdict_on(Reason::node_silent, {.who = absence->awaited}, absence->support));
}

}  // namespace nccl_diag::rules
