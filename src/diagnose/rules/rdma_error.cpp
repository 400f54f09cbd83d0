#include <algorithm>
#include <cmath>
#include <set>

#include "diagnose/links.h"
#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

/// How long RDMA and TCP may go on trying before anyone complains.
constexpr Seconds max_retry_time = 300;

/// Statuses from 9 on say that the peer failed, and lower ones that the adapter itself did.
bool is_local_status(const FaultEvent* completion) {
    return completion->code > 0 && completion->code < 9 && completion->code != flushed_completion;
}

/// A job may outlast a port that is down for a moment, and most nodes have one that is down from the start.
Events ports_that_matter(const Incident& incident, const Events& ports, const Events& links) {
    if (ports.empty()) return {};
    std::set<std::string> back_up;
    for (const FaultEvent* event : incident.events.of({FaultKind::port_up})) {
        back_up.insert(event->origin.host);
    }
    for (const RankId& end : failing_link(incident, links).who) {
        back_up.erase(end.host);
    }
    const Events complaints = only(
        incident.events.all(), [](const FaultEvent* event) { return is_complaint(event) && event->time; });
    const FaultEvent* first =
        complaints.empty() ? nullptr : std::ranges::min(complaints, {}, &FaultEvent::time);
    return only(ports, [&](const FaultEvent* port) {
        if (port->from_nccl) return !back_up.contains(port->origin.host);
        // An agent reports only the ports of its own job, while a kernel's log holds any port's whole
        // history.
        if (incident.live) return true;
        if (first == nullptr || !first->time || !port->time) return false;
        const Seconds waited = first->kind == FaultKind::timed_out ? static_cast<Seconds>(first->code) : 0;
        return std::abs(*first->time - waited - *port->time) <= max_retry_time;
    });
}

/// Failed requests stand in one file and the job's end in another, with nothing to show which came first.
void add_unordered_failures(const EventIndex& index, Verdicts& verdicts) {
    const Events links = only(index.of({FaultKind::link_failed}),
                              [&](const FaultEvent* event) { return index.may_follow_the_end(*event); });
    if (links.empty()) return;
    Verdict& verdict =
        verdicts.emplace_back(verdict_on(Reason::unordered_link_failure, {}, {Certainty::possible}));
    cite(verdict.details, links);
    cite(verdict.details, index.of({FaultKind::timed_out, FaultKind::cancelled}), 1);
}

}  // namespace

void rdma_error(const Incident& incident, Verdicts& verdicts) {
    using enum FaultKind;
    const EventIndex& index = incident.events;
    if (!index.has({link_failed, port_down, FaultKind::rdma_error})) return;
    add_unordered_failures(index, verdicts);

    const Onset timeouts = index.onset({timed_out});
    const auto before_timeouts = [&](FaultKind kind) {
        return only(index.of({kind}),
                    [&](const FaultEvent* event) { return timeouts.precedes(*event) != true; });
    };
    // Requests to a process that has gone fail too, but only after its sockets have closed.
    const Onset closed(only(index.of({peer_closed}), std::mem_fn(&FaultEvent::from_nccl)));
    Events links = only(before_timeouts(link_failed), [&](const FaultEvent* event) {
        return !index.may_follow_the_end(*event) && closed.precedes(*event) != true;
    });
    links = preferring(links, [](const FaultEvent* event) { return event->code != flushed_completion; });

    // A fault that lies with one node says more than a link that failed.
    Events local = ports_that_matter(incident, before_timeouts(port_down), links);
    const bool is_port = !local.empty();
    if (!is_port) local = only(links, is_local_status);
    if (local.empty() && links.empty())
        local = only(before_timeouts(FaultKind::rdma_error), [&](const FaultEvent* event) {
            return !incident.outlived_init || !event->inconclusive;
        });
    if (local.empty() && links.empty()) return;

    if (links.empty() && !is_port && incident.is_on_every_host(local)) {
        Verdict& verdict = verdicts.emplace_back(verdict_on(Reason::adapters_fail_alike, {}));
        verdict.requeue = Requeue::never;
        return cite(verdict.details, local);
    }

    const Events& events = local.empty() ? links : local;
    const bool sure = events.front()->code != flushed_completion && (incident.live || index.shows_trouble());
    Verdict& verdict = verdicts.emplace_back(verdict_on(
        is_port         ? Reason::port_down
        : local.empty() ? Reason::link_failed
                        : Reason::adapter_failed,
        local.empty() ? failing_link(incident, links) : Subject{.who = hosts_of(origins_of(local))},
        {sure ? Certainty::likely : Certainty::possible}));
    std::map<std::string_view, std::string_view> device_on;
    for (const FaultEvent* event : events) {
        device_on.emplace(event->origin.host, event->device);
    }
    for (Culprit& culprit : verdict.culprits) {
        culprit.device = device_on[culprit.host];
    }
    if (verdict.culprits.size() == 1 || local.empty()) verdict.subject.name = events.front()->device;
    cite(verdict.details, local);
    cite(verdict.details, links);
}

}  // namespace nccl_diag::rules
