#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "diagnose/causes.h"
#include "diagnose/links.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_quoted = 4;

struct Node {
    const Task* task = nullptr;
    ProcRefs ranks;
    std::string offered;
    std::map<std::string, std::set<std::string>> reached_at;  ///< By address, the nodes that got through.
    std::map<std::string, std::set<std::string>> missed_at;
};
using Nodes = std::map<std::string, Node>;

Nodes nodes_of(const JobView& job, const ProcRefs& ranks) {
    Nodes nodes;
    std::map<int, std::string> host_of_task;
    for (const ProcRef id : ranks) {
        const RankProcess& proc = job.at(id);
        Node& node = nodes[proc.host()];
        node.task = proc.task;
        node.ranks.push_back(id);
        if (node.offered.empty()) node.offered = offered_address(*proc.process);
        host_of_task[proc.task->id] = proc.host();
    }
    for (const ProcRef id : ranks) {
        for (const ConnectTest& test : job.at(id).task->connect_tests) {
            const auto host = host_of_task.find(test.task);
            if (host == host_of_task.end() || test.is_liveness_probe()) continue;
            Node& node = nodes[host->second];
            (test.reached ? node.reached_at : node.missed_at)[test.address].insert(job.at(id).host());
        }
    }
    return nodes;
}

bool in_subnet(const Interface& interface, const std::string& address) {
    std::array<unsigned char, 16> own{};
    std::array<unsigned char, 16> other{};
    const int family = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    if (inet_pton(family, interface.address.c_str(), own.data()) != 1 ||
        inet_pton(family, address.c_str(), other.data()) != 1)
        return false;
    for (int bit = 0; bit < std::min(interface.prefix_length, 128); ++bit) {
        if (((own[bit / 8] ^ other[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
}

bool shared_with_peers(const Interface& interface, const Node& node, const Nodes& nodes) {
    return !interface.host_local && std::ranges::any_of(nodes, [&](const auto& entry) {
        return &entry.second != &node &&
               std::ranges::any_of(entry.second.task->interfaces, [&](const Interface& theirs) {
                   return !theirs.host_local && theirs.address != interface.address &&
                          in_subnet(interface, theirs.address);
               });
    });
}

/// The interface that the node should have offered, if the one that it did offer leads nowhere.
const Interface* better_interface(const Node& node, const Nodes& nodes) {
    const auto& all = node.task->interfaces;
    const auto chosen = std::ranges::find(all, node.offered, &Interface::address);
    if (chosen == all.end() || node.reached_at.contains(node.offered) ||
        shared_with_peers(*chosen, node, nodes))
        return nullptr;
    const auto merit = [&](const Interface& other) {
        if (other.name == chosen->name || other.host_local) return 0;
        if (node.reached_at.contains(other.address)) return 3;
        if (node.missed_at.contains(other.address)) return 0;
        return shared_with_peers(other, node, nodes) ? 2 : chosen->host_local ? 1 : 0;
    };
    const auto best = std::ranges::max_element(all, {}, merit);
    return merit(*best) > 0 ? &*best : nullptr;
}

void quote(const std::set<FailedConnection>& failures, Verdict& verdict) {
    std::size_t quoted = 0;
    for (auto failure = failures.begin(); failure != failures.end() && quoted++ < max_quoted; ++failure) {
        verdict.details.push_back(fmt::format("from {}, {}:{}{} {}", failure->from, failure->address,
                                              failure->port, failure->to.empty() ? "" : " on " + failure->to,
                                              failure->symptom));
    }
}

std::optional<Verdict> wrong_interface(const JobView& job, const Nodes& nodes,
                                       const std::set<FailedConnection>& failures) {
    Verdict verdict{.cause = Cause::wrong_interface};
    std::vector<std::string> hosts;
    std::set<std::string> better_names;
    std::set<std::string_view> failed_addresses;
    for (const FailedConnection& failure : failures) {
        failed_addresses.insert(failure.address);
    }
    for (const auto& [host, node] : nodes) {
        const bool failed = node.missed_at.contains(node.offered) || failed_addresses.contains(node.offered);
        const Interface* better = failed ? better_interface(node, nodes) : nullptr;
        if (better == nullptr) continue;
        const std::string& name =
            std::ranges::find(node.task->interfaces, node.offered, &Interface::address)->name;
        if (hosts.empty())
            verdict.summary = fmt::format("{} ({}), which the other nodes cannot reach", name, node.offered);
        if (hosts.size() < max_quoted) {
            verdict.details.push_back(fmt::format("{} chose {} ({}); the others can reach it at {} ({})",
                                                  host, name, node.offered, better->name, better->address));
        }
        if (!node.reached_at.contains(better->address)) verdict.certainty = Certainty::likely;
        hosts.push_back(host);
        better_names.insert(better->name);
        for (Culprit& culprit : job.culprits(node.ranks)) {
            culprit.device = name;
            verdict.culprits.push_back(std::move(culprit));
        }
    }
    if (hosts.empty()) return std::nullopt;
    verdict.summary = fmt::format("{} offered NCCL the interface {}", list_text(hosts), verdict.summary);
    quote(failures, verdict);
    std::string names;
    for (const std::string& name : better_names) {
        names += (names.empty() ? "" : ",") + name;
    }
    verdict.next = {"Run again with NCCL_SOCKET_IFNAME=" + names};
    return verdict;
}

/// The pairs that failed our own tests. If none got through, a firewall admits NCCL's ports alone or nothing.
std::set<HostPair> pairs_that_failed_tests(const Nodes& nodes) {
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

}  // namespace

std::optional<Verdict> network_fault(const JobView& job, const ProcRefs& ranks) {
    const Nodes nodes = nodes_of(job, ranks);
    if (nodes.size() < 2) return std::nullopt;
    const std::set<FailedConnection> failures = failed_connections(job, ranks);
    const bool in_init = std::ranges::any_of(ranks, [&](ProcRef id) {
        return std::ranges::count(job.process(id).communicators, CommunicatorState::initialising,
                                  &Communicator::state) != 0;
    });
    if (failures.empty() && !in_init) return std::nullopt;
    if (auto verdict = wrong_interface(job, nodes, failures)) return verdict;

    std::set<HostPair> pairs;
    for (const FailedConnection& failure : failures) {
        if (!failure.to.empty()) pairs.insert(pair_of(failure.from, failure.to));
    }
    std::set<HostPair> tested = pairs_that_failed_tests(nodes);
    const std::size_t failed_tests = tested.size();
    tested.insert(pairs.begin(), pairs.end());
    std::set<std::string> hosts = hosts_at_fault(tested);
    if (hosts.size() > 1 && !pairs.empty()) hosts = hosts_at_fault(pairs);
    if (hosts.empty()) return std::nullopt;

    Verdict verdict{.cause = Cause::network_unreachable,
                    .certainty = failures.empty() ? Certainty::possible : Certainty::likely};
    for (const std::string& host : hosts) {
        const auto node = nodes.find(host);
        const bool alone_there = node != nodes.end() && node->second.ranks.size() == 1;
        verdict.culprits.push_back(
            {.rank = alone_there ? job.at(node->second.ranks.front()).rank : std::nullopt, .host = host});
    }
    const std::string names = list_text({hosts.begin(), hosts.end()});
    verdict.summary =
        hosts.size() == 1
            ? fmt::format("NCCL's traffic between {} and the other nodes does not get through", names)
            : fmt::format("NCCL's traffic between {} does not get through", names);
    quote(failures, verdict);
    if (failed_tests != 0)
        verdict.details.push_back(
            fmt::format("our own test connections failed for {} of nodes", count_text(failed_tests, "pair")));
    verdict.next = {
        fmt::format("Check the firewall, routes and MTU on {}. NCCL needs every ephemeral TCP port open "
                    "between nodes, in both directions.",
                    names)};
    return verdict;
}

}  // namespace nccl_diag
