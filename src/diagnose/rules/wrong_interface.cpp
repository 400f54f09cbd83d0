#include <arpa/inet.h>
#include <algorithm>
#include <array>

#include "diagnose/links.h"
#include "diagnose/rules/rules.h"
#include "util/strings.h"

namespace nccl_diag::rules {
namespace {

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

bool shared_with_peers(const Interface& interface, const TestedNode& node, const TestedNodes& nodes) {
    return !interface.host_local && std::ranges::any_of(nodes, [&](const auto& entry) {
        return &entry.second != &node &&
               std::ranges::any_of(entry.second.task->interfaces, [&](const Interface& theirs) {
                   return !theirs.host_local && theirs.address != interface.address &&
                          in_subnet(interface, theirs.address);
               });
    });
}

/// The interface that the node should have offered, if the one that it did offer leads nowhere.
const Interface* better_interface(const TestedNode& node, const TestedNodes& nodes) {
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

/// Nodes that the others fail to reach at the address which they offered, and that have a better one.
void add_failed_tests(const Incident& incident, Verdicts& verdicts) {
    constexpr std::size_t max_nodes_shown = 4;
    const auto [nodes, failures] = network_state(incident);
    std::set<std::string_view> failed_addresses;
    for (const FailedConnection& failure : failures) {
        failed_addresses.insert(failure.address);
    }
    Verdict verdict{.reason = Reason::interface_failed_tests};
    std::set<std::string> better_names;
    for (const auto& [host, node] : nodes) {
        const bool failed = node.missed_at.contains(node.offered) || failed_addresses.contains(node.offered);
        const Interface* better = failed ? better_interface(node, nodes) : nullptr;
        if (better == nullptr) continue;
        const std::string& name =
            std::ranges::find(node.task->interfaces, node.offered, &Interface::address)->name;
        const Subject chosen{.who = {{.host = host}}, .name = name, .value = node.offered};
        if (verdict.subject.who.empty()) verdict.subject = {.name = name, .value = node.offered};
        if (verdict.subject.who.size() < max_nodes_shown) {
            verdict.details.push_back({Detail::chose_interface, chosen});
            verdict.details.push_back({Detail::better_interface,
                                       {.who = chosen.who, .name = better->name, .value = better->address}});
        }
        verdict.subject.who.push_back({.host = host});
        if (!node.reached_at.contains(better->address)) verdict.certainty = Certainty::likely;
        better_names.insert(better->name);
        for (Culprit& culprit : culprits_of(incident.job.ids_of(node.ranks))) {
            culprit.device = name;
            verdict.culprits.push_back(std::move(culprit));
        }
    }
    if (better_names.empty()) return;
    cite(verdict.details, failures);
    verdict.next = {
        {Detail::choose_interface, {.name = join({better_names.begin(), better_names.end()}, ",")}}};
    verdicts.push_back(std::move(verdict));
}

/// Link-local, or what Docker and libvirt give their bridges.
bool is_host_local(std::string_view address) {
    return starts_with_any(address, {"169.254.", "fe80:"}) || address == "172.17.0.1" ||
           address == "192.168.122.1";
}

bool leads_nowhere(const Interface& interface) {
    return is_loopback(interface.address) || is_host_local(interface.address) ||
           starts_with_any(interface.name, {"docker", "virbr", "veth", "br-", "cni", "flannel", "lxcbr",
                                            "lxdbr", "usb", "tunl", "cali"});
}

/// "10.20" for an address of IPv4, whose subnet no log gives.
std::string network_of(const std::string& address) {
    if (address.find(':') != std::string::npos) return "IPv6";
    return address.substr(0, address.find('.', address.find('.') + 1));
}

bool any_past_rendezvous(const Incident& incident) {
    return std::ranges::any_of(incident.procs, [&](ProcRef id) {
        return incident.job.process(id).log.stage >= InitStage::topology;
    });
}

Verdict offered_in_vain(const JobView& job, const ProcRefs& owners, const Interface& offered,
                        Certainty certainty) {
    Verdict verdict = verdict_on(
        Reason::address_unreachable,
        {.who = hosts_of(job.ids_of(owners)), .name = offered.name, .value = offered.address}, {certainty});
    verdict.next = {{Detail::choose_interface}};
    if (!owners.empty())
        cite(verdict.details, job.key_lines(owners.front()).interface, job.id_of(owners.front()));
    return verdict;
}

/// Whether an address that NCCL failed to connect to is one that its node should not have offered.
std::optional<Verdict> by_failed_address(const Incident& incident, const std::string& address) {
    const JobView& job = incident.job;
    const auto interface_of = [&](ProcRef id) {
        return std::ranges::find(job.at(id).task->interfaces, address, &Interface::address);
    };
    const ProcRefs owners = only(
        incident.procs, [&](ProcRef id) { return interface_of(id) != job.at(id).task->interfaces.end(); });
    if (is_loopback(address) && incident.host_count() < 2) return std::nullopt;
    if (owners.empty()) {
        if (!is_loopback(address) && !is_host_local(address)) return std::nullopt;
        return offered_in_vain(job, {}, {.address = address}, Certainty::likely);
    }
    const std::string& rendezvous_address = job.process(owners.front()).log.address;
    if (address == rendezvous_address && any_past_rendezvous(incident)) return std::nullopt;
    // The others show which network the job is on.
    std::map<std::string, std::set<std::string>> hosts_on;
    for (const ProcRef id : incident.procs) {
        if (const std::string& own = job.process(id).log.address; !own.empty())
            hosts_on[network_of(own)].insert(job.at(id).host());
    }
    const std::size_t with_it = hosts_on[network_of(address)].size();
    const bool apart = std::ranges::any_of(hosts_on, [&](const auto& entry) {
        return entry.first != network_of(address) && entry.second.size() >= with_it;
    });
    const Interface& interface = *interface_of(owners.front());
    const bool plain = leads_nowhere(interface) || culprits_of(hosts_of(job.ids_of(owners))).size() > 1;
    if (!plain && !apart && (address == rendezvous_address || rendezvous_address.empty()))
        return std::nullopt;
    return offered_in_vain(job, owners, interface, plain ? Certainty::likely : Certainty::possible);
}

/// A rank that meets the bad address exits, so the first failure in the logs may be a peer's attempt to reach
/// it.
std::optional<Verdict> by_failed_addresses(const Incident& incident, const Events& failures) {
    constexpr std::size_t max_addresses = 16;
    std::set<std::string_view> tried;
    for (const FaultEvent* failure : failures) {
        if (tried.size() == max_addresses) break;
        if (failure->peer.empty() || !tried.insert(failure->peer).second) continue;
        if (std::optional<Verdict> verdict = by_failed_address(incident, failure->peer)) return verdict;
    }
    return std::nullopt;
}

/// In a log that ends before the rendezvous, the nodes whose interface leads nowhere, by its name or address.
std::optional<Verdict> by_kind_of_interface(const Incident& incident) {
    const JobView& job = incident.job;
    if (incident.live || any_past_rendezvous(incident) || incident.host_count() < 2) return std::nullopt;
    const auto chosen_by = [&](ProcRef id) {
        return Interface{job.process(id).log.interface, job.process(id).log.address};
    };
    const ProcRefs owners = only(incident.procs, [&](ProcRef id) { return leads_nowhere(chosen_by(id)); });
    if (owners.empty()) return std::nullopt;
    // Loopback that was asked for works between containers or test nodes that share a network.
    if (job.process(owners.front()).environment.contains("NCCL_SOCKET_IFNAME") &&
        !incident.events.shows_trouble())
        return std::nullopt;
    return offered_in_vain(job, owners, chosen_by(owners.front()), Certainty::likely);
}

}  // namespace

void wrong_interface(const Incident& incident, Verdicts& verdicts) {
    add_failed_tests(incident, verdicts);
    const Events failures = connect_failures(incident);
    const bool names_peer = !failures.empty() && !failures.front()->peer.empty();
    std::optional<Verdict> verdict = by_failed_addresses(incident, failures);
    if (!verdict) {
        verdict = by_kind_of_interface(incident);
        // Unless a connection to an unknown address has failed, this is only a guess.
        if (verdict && (names_peer || failures.empty()))
            verdict->subject.summary = std::exchange(verdict->reason, Reason::host_local_interface);
    }
    if (!verdict) return;
    cite(verdict->details, failures);
    verdicts.push_back(std::move(*verdict));
}

}  // namespace nccl_diag::rules
