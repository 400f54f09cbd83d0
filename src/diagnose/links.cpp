#include "diagnose/links.h"

#include <algorithm>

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

bool has_trouble(const Process& process) {
    return std::ranges::any_of(process.connections, is_troubled) ||
           std::ranges::count(process.log.events, EventKind::connect_failed, &Event::kind) != 0;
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
                             unanswered ? "is unanswered" : "no longer acknowledges data"});
        }
        for (const Event& event : job.process(id).log.events) {
            if (event.kind != EventKind::connect_failed || event.peer.empty()) continue;
            const std::string to = addresses.owner(event.peer, host);
            if (to.empty() && !offered.contains(event.peer)) continue;
            const bool refused = event.text.find("refused") != std::string::npos;
            if (refused && !to.empty() && nobody_listens(listeners, to, event.peer_port)) continue;
            failures.insert(
                {host, to, event.peer, event.peer_port, refused ? "is refused" : "cannot be reached"});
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

}  // namespace nccl_diag
