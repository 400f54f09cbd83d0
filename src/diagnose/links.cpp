#include "diagnose/links.h"

#include <algorithm>

#include "events/classify.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// The ports on which each node listens, for the nodes where that is known.
using Listeners = std::map<std::string, std::set<int>>;

Listeners listeners_of(const JobView& job) {
    Listeners listeners;
    for (const ProcRef id : job.procs()) {
        const std::string& host = job.at(id).host();
        if (job.dead(id) && uses_nccl(job.process(id)) && !job.evidence().over) listeners.try_emplace(host);
        for (const Connection& socket : job.process(id).connections) {
            if (socket.state == ConnectionState::listening) listeners[host].insert(socket.local_port);
        }
    }
    return listeners;
}

/// A refusal is then no fault of the network.
bool nobody_listens(const Listeners& listeners, const std::string& host, int port) {
    const auto ports = listeners.find(host);
    return ports != listeners.end() && !ports->second.contains(port);
}

bool is_troubled(const Connection& socket) {
    return socket.state == ConnectionState::unanswered || socket.state == ConnectionState::unacknowledged;
}

bool is_address(std::string_view text) {
    return has(text, ":") || text.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool has_trouble(const Process& process) {
    return std::ranges::any_of(process.connections, is_troubled) ||
           std::ranges::any_of(process.log.events, is_connect);
}

TestedNodes tested_nodes(const JobView& job, const ProcRefs& ranks) {
    TestedNodes nodes;
    std::map<int, std::string> host_of_task;
    for (const ProcRef id : ranks) {
        const RankProcess& proc = job.at(id);
        TestedNode& node = nodes[proc.host()];
        node.task = proc.task;
        node.ranks.push_back(id);
        if (node.offered.empty()) node.offered = offered_address(*proc.process);
        host_of_task[proc.task->id] = proc.host();
    }
    for (const ProcRef id : ranks) {
        for (const ConnectTest& test : job.at(id).task->connect_tests) {
            const auto host = host_of_task.find(test.task);
            if (host == host_of_task.end() || test.is_liveness_probe()) continue;
            TestedNode& node = nodes[host->second];
            (test.reached ? node.reached_at : node.missed_at)[test.address].insert(job.at(id).host());
        }
    }
    return nodes;
}

}  // namespace

AddressBook::AddressBook(const JobView& job) {
    const Task* last = nullptr;
    for (const ProcRef id : job.procs()) {
        const RankProcess& proc = job.at(id);
        offered_[offered_address(*proc.process)].insert(proc.host());
        if (std::exchange(last, proc.task) == proc.task) continue;
        owned_[proc.task->hostname].insert(proc.host());
        for (const Interface& interface : proc.task->interfaces) {
            owned_[interface.address].insert(proc.host());
        }
    }
}

std::string AddressBook::owner(const std::string& address, const std::string& asker) const {
    for (const auto* book : {&offered_, &owned_}) {
        const auto entry = book->find(address);
        if (address.empty() || entry == book->end()) continue;
        return entry->second.size() == 1 && !entry->second.contains(asker) ? *entry->second.begin() : "";
    }
    return {};
}

std::string offered_address(const Process& process) {
    if (!process.log.address.empty() || process.communicators.empty()) return process.log.address;
    // NCCL binds several listeners to it; other libraries bind one, or every address.
    std::map<std::string, int> listeners;
    for (const Connection& socket : process.connections) {
        const std::string& address = socket.local_address;
        const bool anywhere =
            address == "0.0.0.0" || address == "::" || address == "::1" || address.starts_with("127.");
        if (socket.state == ConnectionState::listening && !anywhere) ++listeners[address];
    }
    const auto most = std::ranges::max_element(listeners, {}, [](const auto& entry) { return entry.second; });
    return most == listeners.end() ? "" : most->first;
}

std::set<FailedConnection> failed_connections(const JobView& job, const ProcRefs& ranks) {
    if (std::ranges::none_of(ranks, [&](ProcRef id) { return has_trouble(job.process(id)); })) return {};
    const AddressBook addresses(job);
    const Listeners listeners = listeners_of(job);
    std::set<std::string> offered;
    for (const ProcRef id : ranks) {
        offered.insert(offered_address(job.process(id)));
    }
    std::set<FailedConnection> failures;
    for (const ProcRef id : ranks) {
        const std::string& host = job.at(id).host();
        for (const Connection& socket : job.process(id).connections) {
            if (!is_troubled(socket)) continue;
            const bool unanswered = socket.state == ConnectionState::unanswered;
            const std::string to = addresses.owner(socket.peer_address, host);
            if (to.empty() && !offered.contains(socket.peer_address)) continue;
            failures.insert({host, to, socket.peer_address, socket.peer_port,
                             unanswered ? Detail::is_unanswered : Detail::is_unacknowledged});
        }
        for (const FaultEvent& event : job.process(id).log.events) {
            if (!is_connect(event) || event.peer.empty()) continue;
            const std::string to = addresses.owner(event.peer, host);
            if (to.empty() && !offered.contains(event.peer)) continue;
            const bool refused = reclassified(event).inconclusive;
            if (refused && !to.empty() && nobody_listens(listeners, to, event.peer_port)) continue;
            failures.insert({host, to, event.peer, event.peer_port,
                             refused ? Detail::is_refused : Detail::cannot_be_reached});
        }
    }
    return failures;
}

HostPair pair_of(const std::string& one, const std::string& other) {
    return std::minmax(one, other);
}

std::set<std::string> hosts_at_fault(const std::set<HostPair>& pairs) {
    std::map<std::string, std::size_t> ends;
    for (const auto& [one, other] : pairs) {
        ++ends[one];
        ++ends[other];
    }
    std::set<std::string> hosts;
    for (const auto& [host, count] : ends) {
        if (pairs.size() > 1 && count == pairs.size()) return {host};
        hosts.insert(host);
    }
    return hosts;
}

void cite(Details& details, const std::set<FailedConnection>& failures) {
    constexpr std::size_t max_cited = 4;
    std::size_t cited = 0;
    for (auto failure = failures.begin(); failure != failures.end() && cited++ < max_cited; ++failure) {
        details.push_back({failure->symptom,
                           {.who = {{.host = failure->from}},
                            .others = {{.host = failure->to}},
                            .value = failure->address,
                            .count = failure->port}});
    }
}

Events connect_failures(const Incident& incident) {
    const EventIndex& index = incident.events;
    const Onset others = index.onset({FaultKind::timed_out, FaultKind::peer_closed});
    const Events events =
        only(index.of({FaultKind::connect_failed, FaultKind::connect_retried}), [&](const FaultEvent* event) {
            if (!event->inconclusive) return true;
            // A process that has ended refuses connections, which NCCL's RAS goes on trying.
            const std::optional<int> process = incident.procs.empty() ? std::nullopt : event->origin.process;
            const bool initialised =
                process &&
                incident.job.process(static_cast<ProcRef>(*process)).log.stage == InitStage::complete;
            if (initialised &&
                (event->kind == FaultKind::connect_retried || index.may_follow_the_end(*event)))
                return false;
            return others.precedes(*event) != true;
        });
    return preferring(events, [](const FaultEvent* event) { return !event->peer.empty(); });
}

Subject failing_link(const Incident& incident, const Events& events) {
    const AddressBook addresses(incident.job);
    std::vector<HostPair> links;
    std::set<std::string> reporters;
    for (const FaultEvent* event : events) {
        const std::string& host = event->origin.host;
        std::string peer = addresses.owner(event->peer, host);
        if (peer.empty() && !is_loopback(event->peer))
            peer = is_address(event->peer) ? event->peer : until(event->peer, ".");
        if (!host.empty()) reporters.insert(host);
        if (!host.empty() && !peer.empty() && peer != host) links.push_back(pair_of(host, peer));
    }
    std::set<std::string> ends = hosts_at_fault({links.begin(), links.end()});
    // Of links that share no node only the first is taken, since the others may follow from it.
    if (ends.size() > 2) ends = {links.front().first, links.front().second};
    if (ends.size() == 2) std::erase_if(ends, is_address);
    if (links.empty() && reporters.size() == 1) ends = reporters;
    Subject link;
    for (const std::string& host : ends) {
        link.who.push_back({.host = host});
    }
    const bool only_near_end =
        !events.empty() && (ends.empty() || ends == std::set{events.front()->origin.host});
    if (only_near_end) link.value = events.front()->peer;
    return link;
}

bool is_loopback(std::string_view address) {
    return starts_with_any(address, {"127.", "::1", "localhost"});
}

NetworkState network_state(const Incident& incident) {
    if (!incident.held_by_nccl) return {};
    const JobView& job = incident.job;
    NetworkState state{.failures = failed_connections(job, incident.procs)};
    const bool in_init = std::ranges::any_of(incident.procs, [&](ProcRef id) {
        return std::ranges::count(job.process(id).communicators, CommunicatorState::initialising,
                                  &Communicator::state) != 0;
    });
    if (!state.failures.empty() || in_init) state.nodes = tested_nodes(job, incident.procs);
    return state.nodes.size() < 2 ? NetworkState() : state;
}

}  // namespace nccl_diag
