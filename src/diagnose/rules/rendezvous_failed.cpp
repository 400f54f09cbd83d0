#include "diagnose/links.h"
#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

void add_unreachable_store(const EventIndex& index, Verdicts& verdicts) {
    using enum FaultKind;
    const Events events = index.of({store_unreachable});
    // The store goes with its host, so this also follows any other failure.
    if (events.empty() || index.onset({timed_out, peer_closed, id_awaited}).precedes(*events.front()) == true)
        return;
    const std::string& address = events.front()->peer;
    const bool is_local = address == "localhost" || is_loopback(address);
    Verdict& verdict = verdicts.emplace_back(
        verdict_on(is_local ? Reason::local_store_unreachable : Reason::store_unreachable,
                   {.who = origins_of(events), .name = address}, {Certainty::possible}));
    verdict.culprits.clear();
    cite(verdict.details, events);
    cite(verdict.details, index.of({clients_missing}), 1);
}

/// Where the logs show who stayed away, that rank is named under rank-missing.
void add_missing_clients(const std::optional<Absence>& absence, Verdicts& verdicts) {
    if (!absence || absence->site.kind != SiteKind::store_join || !absence->awaited.empty()) return;
    verdicts.push_back(verdict_on(Reason::rendezvous_timed_out,
                                  {.count = absence->missing, .total = absence->total}, absence->support));
}

}  // namespace

/// Whoever reports a failed rendezvous has only come to it, so nobody is blamed.
void rendezvous_failed(const Incident& incident, Verdicts& verdicts) {
    const EventIndex& index = incident.events;
    add_unreachable_store(index, verdicts);
    if (!incident.live) add_missing_clients(incident.absence, verdicts);
    const Events events = index.of({FaultKind::rendezvous_failed});
    if (events.empty() || index.onset({FaultKind::timed_out}).precedes(*events.front()) == true) return;
    const FaultEvent* surest = std::ranges::min(events, {}, &FaultEvent::reason);
    Verdict& verdict = verdicts.emplace_back(
        verdict_on(surest->reason.value_or(Reason::rendezvous_broke), {.count = surest->code}));
    cite(verdict.details, {surest});
    cite(verdict.details, events, 2);
}

}  // namespace nccl_diag::rules
