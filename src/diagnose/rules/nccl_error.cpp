#include <algorithm>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {

/// NCCL survives many of its warnings, so one counts only if it is known to be fatal or an error follows it.
void nccl_error(const Incident& incident, Verdicts& verdicts) {
    using enum FaultKind;
    const EventIndex& index = incident.events;
    const Onset earlier_trouble = index.onset({timed_out, watchdog_stuck, peer_closed});
    const auto is_first = [&](const FaultEvent* event) { return earlier_trouble.precedes(*event) != true; };
    const Events errors = only(index.of({nccl_failed}), [&](const FaultEvent* event) {
        return !event->inconclusive && is_first(event) && !index.may_follow_the_end(*event);
    });
    const auto is_known = [](const FaultEvent* event) {
        return event->reason && cause_of(*event->reason) == Cause::nccl_error;
    };
    const auto was_returned = [](const FaultEvent* event) { return event->code == returned_to_caller; };
    Events warnings = only(index.of({warning}), [&](const FaultEvent* event) {
        return event->from_nccl && is_first(event) &&
               (!errors.empty() || was_returned(event) || (is_known(event) && !event->inconclusive));
    });
    if (warnings.empty() && errors.empty()) return;
    warnings = preferring(preferring(warnings, is_known), was_returned);

    const Reason reason = warnings.empty() ? Reason::nccl_returned_error
                          : is_known(warnings.front())
                              ? warnings.front()->reason.value_or(Reason::nccl_warned)
                              : Reason::nccl_warned;
    // Whoever meets an error need not have caused it, so the hosts are only said to be where it was met.
    Verdict& verdict = verdicts.emplace_back(verdict_on(
        reason, {.who = hosts_of(origins_of(warnings)), .others = origins_of(errors)},
        {reason == Reason::nccl_warned || warnings.empty() ? Certainty::possible : Certainty::likely}));
    verdict.culprits.clear();
    cite(verdict.details, warnings);
    cite(verdict.details, errors, 1);
}

}  // namespace nccl_diag::rules
