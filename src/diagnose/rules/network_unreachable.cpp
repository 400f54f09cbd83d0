#include <algorithm>

#include "diagnose/links.h"
#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

/// The pairs that failed our own tests. If none got through, a firewall admits NCCL's ports alone or nothing.
std::set<HostPair> pairs_that_failed_tests(const TestedNodes& nodes) {
    std::set<HostPair> pairs;
    bool any_reached = false;
    for (const auto& [host, node] : nodes) {
        any_reached = any_reached || node.reached_at.contains(node.offered);
        const auto missed = node.missed_at.find(node.offered);
        if (missed == node.missed_at.end()) continue;
        for (const std::string& from : missed->second) {
            pairs.insert(pair_of(from, host));
        }
    }
    return any_reached ? pairs : std::set<HostPair>{};
}

/// By the ranks' sockets and our own connect tests, which show which end of a failing link is at fault.
void add_blocked_traffic(const Incident& incident, Verdicts& verdicts) {
    const auto [nodes, failures] = network_state(incident);
    std::set<HostPair> pairs;
    for (const FailedConnection& failure : failures) {
        if (!failure.to.empty()) pairs.insert(pair_of(failure.from, failure.to));
    }
    std::set<HostPair> tested = pairs_that_failed_tests(nodes);
    const std::int64_t failed_tests = std::ssize(tested);
    tested.insert(pairs.begin(), pairs.end());
    std::set<std::string> hosts = hosts_at_fault(tested);
    if (hosts.size() > 1 && !pairs.empty()) hosts = hosts_at_fault(pairs);
    if (hosts.empty()) return;

    Subject ends{.name = hosts.size() == 1 ? *hosts.begin() : ""};
    for (const std::string& host : hosts) {
        const auto node = nodes.find(host);
        const bool alone_there = node != nodes.end() && node->second.ranks.size() == 1;
        ends.who.push_back(alone_there ? incident.job.id_of(node->second.ranks.front())
                                       : RankId{.host = host});
    }
    Verdict& verdict =
        verdicts.emplace_back(verdict_on(Reason::traffic_blocked, std::move(ends),
                                         {failures.empty() ? Certainty::possible : Certainty::likely}));
    cite(verdict.details, failures);
    if (failed_tests != 0) verdict.details.push_back({Detail::tests_failed, {.count = failed_tests}});
}

/// Whether every failed connection is to an address of the host that made it.
bool are_within_one_host(const Incident& incident, const Events& failures) {
    const auto is_local = [&](const FaultEvent* event) {
        if (!event->origin.process || incident.procs.empty()) return is_loopback(event->peer);
        const auto& own = incident.job.at(static_cast<ProcRef>(*event->origin.process)).task->interfaces;
        return is_loopback(event->peer) || std::ranges::count(own, event->peer, &Interface::address) != 0;
    };
    const bool is_whole_job =
        incident.world_size > 0 && std::ssize(incident.procs) >= incident.world_size &&
        std::ranges::none_of(incident.procs, [&](ProcRef id) { return incident.job.at(id).host().empty(); });
    return incident.host_count() <= 1 && (is_whole_job || std::ranges::all_of(failures, is_local));
}

}  // namespace

void network_unreachable(const Incident& incident, Verdicts& verdicts) {
    add_blocked_traffic(incident, verdicts);
    const Events failures = connect_failures(incident);
    if (failures.empty()) return;
    if (are_within_one_host(incident, failures)) {
        verdicts.push_back(verdict_on(Reason::local_connections_failed, {}, {Certainty::possible}));
        verdicts.back().requeue = Requeue::same_nodes;
        return cite(verdicts.back().details, failures);
    }
    const bool gave_up = std::ranges::count(failures, FaultKind::connect_failed, &FaultEvent::kind) != 0;
    verdicts.push_back(
        verdict_on(Reason::connections_failed,
                   failures.front()->peer.empty() ? Subject() : failing_link(incident, failures),
                   {gave_up && !failures.front()->inconclusive ? Certainty::likely : Certainty::possible}));
    cite(verdicts.back().details, failures);
}

}  // namespace nccl_diag::rules
