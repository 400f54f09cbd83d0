#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "diagnose/links.h"
#include "diagnose/logged/rules.h"
#include "util/strings.h"

namespace nccl_diag::logged {
namespace {

/// Statuses of a completion. The first says that the queue had already failed, the others that the peer did.
constexpr int flushed = 5;
constexpr int first_remote_status = 9;

/// How long RDMA and TCP may go on trying before anyone complains.
constexpr Seconds max_retries = 300;

constexpr const char* choose_an_interface =
    "Set NCCL_SOCKET_IFNAME to the interface that all nodes share; `ip -br address` lists them.";

bool is_address(std::string_view text) {
    return text.find(':') != std::string_view::npos ||
           text.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool is_loopback(std::string_view address) {
    return starts_with_any(address, {"127.", "::1", "localhost"});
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

/// Both ends of a failing link, or the node that is an end of several. If links that share no node have
/// failed, only the first is taken: the others may follow from it.
LineOrigins ends_of(const LogIndex& hearing, const Clues& clues) {
    const AddressBook addresses(hearing.job());
    std::vector<HostPair> links;
    std::set<std::string> reporters;
    for (const Clue* clue : clues) {
        const std::string& host = clue->origin.host;
        std::string peer = addresses.owner(clue->peer, host);
        if (peer.empty() && !is_loopback(clue->peer))
            peer = is_address(clue->peer) ? clue->peer : clue->peer.substr(0, clue->peer.find('.'));
        if (!host.empty()) reporters.insert(host);
        if (!host.empty() && !peer.empty() && peer != host) links.push_back(pair_of(host, peer));
    }
    std::set<std::string> ends = hosts_at_fault({links.begin(), links.end()});
    // Several addresses that we cannot place may be one node's, so they do not single out who reports them.
    if (ends.size() > 2) ends = {links.front().first, links.front().second};
    if (ends.size() == 2) std::erase_if(ends, is_address);
    if (links.empty() && reporters.size() == 1) ends = reporters;
    LineOrigins origins;
    for (const std::string& host : ends) {
        origins.push_back({.host = host});
    }
    return origins;
}

std::string link_text(const LineOrigins& ends, const Clue& first) {
    const std::string names = name_of(ends, "");
    if (ends.size() == 2) return " between " + names;
    const bool other_end = !first.peer.empty() && names == first.origin.host;
    if (names.empty()) return first.peer.empty() ? "" : " to " + first.peer;
    return other_end ? fmt::format(" between {} and {}", names, first.peer) : " at " + names;
}

const Interface* interface_with(const Party& party, const std::string& address) {
    const auto& all = party.task->interfaces;
    const auto found = std::ranges::find(all, address, &Interface::address);
    return found == all.end() ? nullptr : &*found;
}

Verdict offered_in_vain(const Parties& owners, const std::string& what, Certainty certainty) {
    const LineOrigins hosts = hosts_of(origins_of(owners));
    Verdict verdict{.cause = Cause::wrong_interface,
                    .certainty = certainty,
                    .summary = fmt::format("{} offered NCCL {}, which the other nodes cannot reach",
                                           owners.empty() ? "a node" : name_of(hosts, ""), what),
                    .culprits = culprits_of(hosts),
                    .next = {choose_an_interface}};
    if (!owners.empty()) cite(verdict, owners.front()->key_lines->interface, owners.front()->origin);
    return verdict;
}

/// "10.20" for an address of IPv4, whose subnet no log gives.
std::string network_of(const std::string& address) {
    if (address.find(':') != std::string::npos) return "IPv6";
    return address.substr(0, address.find('.', address.find('.') + 1));
}

Ruling wrong_address(const LogIndex& hearing, const Clue& failure) {
    const std::string& address = failure.peer;
    const Parties owners = only(
        hearing.parties(), [&](const Party* party) { return interface_with(*party, address) != nullptr; });
    if (is_loopback(address) && hearing.host_count() < 2) return std::nullopt;
    if (owners.empty()) {
        if (!is_loopback(address) && !is_host_local(address)) return std::nullopt;
        return offered_in_vain({}, address, Certainty::likely);
    }
    const Party& owner = *owners.front();
    const Interface& interface = *interface_with(owner, address);
    const bool met = std::ranges::any_of(hearing.parties(), [](const Party* party) {
        return party->process->log.stage >= InitStage::topology;
    });
    const bool for_rendezvous = address == owner.process->log.address;
    if (met && for_rendezvous) return std::nullopt;

    // The others show which network the job is on.
    std::map<std::string, std::set<std::string>> hosts_on;
    for (const Party* party : hearing.parties()) {
        if (const std::string& own = party->process->log.address; !own.empty())
            hosts_on[network_of(own)].insert(party->origin.host);
    }
    const std::size_t with_it = hosts_on[network_of(address)].size();
    const bool apart = std::ranges::any_of(hosts_on, [&](const auto& entry) {
        return entry.first != network_of(address) && entry.second.size() >= with_it;
    });
    const bool plain = leads_nowhere(interface) || culprits_of(hosts_of(origins_of(owners))).size() > 1;
    if (!plain && !apart && (for_rendezvous || owner.process->log.address.empty())) return std::nullopt;
    return offered_in_vain(owners, fmt::format("{} ({})", interface.name, address),
                           plain ? Certainty::likely : Certainty::possible);
}

Ruling unreachable_store(const LogIndex& hearing) {
    const Clues clues = hearing.clues({Sign::store_unreachable});
    // The store goes with its host, so this also follows any other failure.
    const Onset others(hearing.clues({Sign::timed_out, Sign::peer_lost, Sign::id_awaited}));
    if (clues.empty() || others.precedes(*clues.front()) == true) return std::nullopt;
    const std::string& host = clues.front()->peer;
    Verdict verdict{
        .cause = Cause::network_unreachable,
        .certainty = Certainty::possible,
        .summary = fmt::format("{} could not reach PyTorch's store{}{}", name_of(origins_of(clues)),
                               host.empty() ? "" : " at ", host),
        .next = {"Check MASTER_ADDR, MASTER_PORT and the firewall, and that the first rank started."}};
    cite(verdict, clues);
    cite(verdict, hearing.clues({Sign::clients_missing}), 1);
    return verdict;
}

/// A job may outlast a port that is down for a moment, and most nodes have one that is down from the start.
Clues ports_that_matter(const LogIndex& hearing, const Clues& ports, const Clues& links) {
    if (ports.empty()) return {};
    std::set<std::string> back_up;
    for (const Clue* clue : hearing.clues({Sign::warning})) {
        if (says(*clue, {"port active"})) back_up.insert(clue->origin.host);
    }
    for (const LineOrigin& end : ends_of(hearing, links)) {
        back_up.erase(end.host);
    }
    const Clues complaints =
        only(hearing.clues(), [](const Clue* clue) { return is_complaint(*clue) && clue->time; });
    const Clue* first = complaints.empty() ? nullptr : *std::ranges::min_element(complaints, {}, &Clue::time);
    return only(ports, [&](const Clue* port) {
        if (port->from_nccl) return !back_up.contains(port->origin.host);
        if (first == nullptr || !port->time) return false;
        const Seconds waited = first->sign == Sign::timed_out ? static_cast<Seconds>(first->code) : 0;
        return std::abs(*first->time - waited - *port->time) <= max_retries;
    });
}

}  // namespace

Ruling failed_rdma(const LogIndex& hearing) {
    const Onset waits(hearing.clues({Sign::timed_out}));
    const auto leading = [&](std::initializer_list<Sign> signs) {
        return only(hearing.clues(signs), [&](const Clue* clue) { return waits.precedes(*clue) != true; });
    };
    // Requests to a process that has gone fail too, but only after its sockets have closed.
    const Onset closed(
        only(hearing.clues({Sign::peer_lost}), [](const Clue* clue) { return clue->from_nccl; }));
    Clues links = only(leading({Sign::link_failed}), [&](const Clue* clue) {
        return !hearing.may_follow_the_end(*clue) && closed.precedes(*clue) != true;
    });
    links = preferring(links, [](const Clue* clue) { return clue->code != flushed; });
    const bool failed = hearing.shows_trouble();
    Clues local = ports_that_matter(hearing, leading({Sign::port_down}), links);
    const bool port = !local.empty();
    if (!port)
        local = only(links, [](const Clue* clue) {
            return clue->code > 0 && clue->code < first_remote_status && clue->code != flushed;
        });
    if (local.empty() && links.empty())
        local = only(leading({Sign::adapter_failed}), [&](const Clue* clue) {
            // NCCL takes another network if a plugin cannot open its own.
            return !hearing.outlived_init() || !says(*clue, {"Couldn't open"});
        });
    if (local.empty() && links.empty()) return std::nullopt;

    Verdict verdict{.cause = Cause::rdma_error, .certainty = Certainty::likely};
    const LineOrigins ends = local.empty() ? ends_of(hearing, links) : hosts_of(origins_of(local));
    const Clue& first = local.empty() ? *links.front() : *local.front();
    verdict.culprits = culprits_of(ends);
    for (Culprit& culprit : verdict.culprits) {
        if (culprit.host == first.origin.host) culprit.device = first.device;
    }
    const std::string names = name_of(ends, "");
    verdict.summary = local.empty()
                          ? "RDMA failed" + link_text(ends, first)
                          : fmt::format("{}{}{}", port ? "a port went down" : "an RDMA adapter failed",
                                        names.empty() ? "" : " on ", names);
    if (first.code == flushed || !failed) verdict.certainty = Certainty::possible;
    cite(verdict, local);
    cite(verdict, links);
    verdict.next = {local.empty()
                        ? "Test that link with ib_write_bw, and read its ports' error counters. A peer that "
                          "has died looks the same, so read that node's output too."
                        : "Check `ibstat`, the cable and `dmesg` there; for RoCE, also NCCL_IB_GID_INDEX."};
    return verdict;
}

Ruling unordered_rdma(const LogIndex& hearing) {
    const Clues links = only(hearing.clues({Sign::link_failed}),
                             [&](const Clue* clue) { return hearing.may_follow_the_end(*clue); });
    if (links.empty()) return std::nullopt;
    Verdict verdict{
        .cause = Cause::rdma_error,
        .certainty = Certainty::possible,
        .summary = "RDMA requests failed, but perhaps only once the job had timed out or been ended",
        .next = {"These files do not show which came first. Send stdout and stderr to one file, or "
                 "use NCCL 2.26 or later, which stamps its warnings."}};
    cite(verdict, links);
    cite(verdict, hearing.clues({Sign::timed_out, Sign::cancelled}), 1);
    return verdict;
}

Ruling failed_connection(const LogIndex& hearing) {
    const Onset others(hearing.clues({Sign::timed_out, Sign::peer_lost}));
    std::set<std::optional<int>> initialised;
    for (const Party* party : hearing.parties()) {
        if (party->process->log.stage == InitStage::complete) initialised.insert(party->origin.task);
    }
    Clues clues = only(hearing.clues({Sign::connect_failed, Sign::connect_retried}), [&](const Clue* clue) {
        if (!says(*clue, {"refused"})) return true;
        // A process that has ended refuses connections, which NCCL's RAS goes on trying.
        const bool met = initialised.contains(clue->origin.task);
        const bool by_ras = clue->sign == Sign::connect_retried && met;
        return !by_ras && others.precedes(*clue) != true && !(met && hearing.may_follow_the_end(*clue));
    });
    if (clues.empty()) return unreachable_store(hearing);
    const bool gave_up = std::ranges::count(clues, Sign::connect_failed, &Clue::sign) != 0;
    clues = preferring(clues, [](const Clue* clue) { return !clue->peer.empty(); });

    Ruling verdict =
        clues.front()->peer.empty() ? useless_interface(hearing) : wrong_address(hearing, *clues.front());
    if (!verdict) {
        const LineOrigins ends = clues.front()->peer.empty() ? LineOrigins() : ends_of(hearing, clues);
        verdict = {
            .cause = Cause::network_unreachable,
            .certainty =
                gave_up && !says(*clues.front(), {"refused"}) ? Certainty::likely : Certainty::possible,
            .summary = "NCCL's connections failed" + link_text(ends, *clues.front()),
            .culprits = culprits_of(ends),
            .next = {"Check the firewall and routes: NCCL needs every ephemeral TCP port open between nodes, "
                     "in both directions.",
                     "If that address is on a network that the nodes do not share, set NCCL_SOCKET_IFNAME."}};
    }
    cite(*verdict, clues);
    return verdict;
}

Ruling useless_interface(const LogIndex& hearing) {
    const auto met = [](const Party* party) { return party->process->log.stage >= InitStage::topology; };
    if (hearing.host_count() < 2 || std::ranges::any_of(hearing.parties(), met)) return std::nullopt;
    const Parties owners = only(hearing.parties(), [](const Party* party) {
        const LogFacts& log = party->process->log;
        return leads_nowhere({log.interface, log.address});
    });
    if (owners.empty()) return std::nullopt;
    const Process& first = *owners.front()->process;
    // Loopback that was asked for works between containers or test nodes that share a network.
    if (first.environment.contains("NCCL_SOCKET_IFNAME") && !hearing.shows_trouble()) return std::nullopt;
    return offered_in_vain(owners, fmt::format("{} ({})", first.log.interface, first.log.address),
                           Certainty::likely);
}

Ruling failed_node(const LogIndex& hearing) {
    const Clues clues = hearing.clues({Sign::node_failed});
    if (clues.empty()) return std::nullopt;
    const LineOrigins hosts = hosts_of(origins_of(clues));
    const std::string names = name_of(hosts, "");
    Verdict verdict{.cause = Cause::node_lost,
                    .summary = (names.empty() ? "a node" : names) + " failed",
                    .culprits = culprits_of(hosts),
                    .next = {"`sinfo -R` and slurmctld's log say which node and why. Run again without it."}};
    cite(verdict, clues);
    return verdict;
}

}  // namespace nccl_diag::logged
