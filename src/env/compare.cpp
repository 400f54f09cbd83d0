#include "env/compare.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "env/review.h"
#include "env/spelling.h"
#include "env/validate.h"
#include "util/format.h"
#include "util/transform.h"
#include "util/vote.h"

namespace nccl_diag::env {
namespace {

using Ranks = std::vector<RankSetup>;

/// Ranks that have the same of something.
struct Side {
    std::string label;
    std::vector<const RankSetup*> members;
};

/// What a rank has: `key` decides who agrees, and `label` is shown.
struct Trait {
    std::string key;
    std::string label = key;
};

using TraitOf = std::function<std::optional<Trait>(const RankSetup&)>;

/// The largest first.
std::vector<Side> sides_by(const Ranks& ranks, const TraitOf& trait_of) {
    std::map<std::string, std::size_t> places;
    std::vector<Side> sides;
    for (const RankSetup& rank : ranks) {
        const auto trait = trait_of(rank);
        if (!trait) continue;
        const auto [place, fresh] = places.try_emplace(trait->key, sides.size());
        if (fresh) sides.push_back({trait->label});
        sides[place->second].members.push_back(&rank);
    }
    std::ranges::stable_sort(sides, std::greater(), [](const Side& side) { return side.members.size(); });
    return sides;
}

std::optional<Trait> if_known(const std::string& text) {
    return text.empty() ? std::nullopt : std::optional(Trait{text});
}

Strings hosts_of(const Side& side) {
    std::set<std::string> hosts;
    for (const RankSetup* member : side.members)
        hosts.insert(member->host);
    return {hosts.begin(), hosts.end()};
}

std::size_t host_count(const Side& side) {
    return hosts_of(side).size();
}

/// "rank 6 and 3 more (gpu4 and gpu5)", or only the hosts where no rank is known.
std::string who(const Side& side) {
    const RankSetup& first = *side.members.front();
    const auto others = side.members.size() - 1;
    Strings hosts = hosts_of(side);
    std::erase(hosts, "");
    if (first.rank < 0 && !hosts.empty()) return list_text(hosts);
    return (first.rank < 0 ? std::string("a rank") : fmt::format("rank {}", first.rank)) +
           (others == 0 ? "" : fmt::format(" and {} more", others)) +
           (hosts.empty() ? "" : " (" + list_text(hosts) + ")");
}

/// Ranks vote, or in a log nodes do.
std::size_t votes_of(const Side& side) {
    return side.members.front()->from_log ? host_count(side) : side.members.size();
}

void blame(std::span<const Side> sides, Finding& finding) {
    finding.ranks.clear();
    for (const Side& side : sides) {
        for (const RankSetup* member : side.members)
            finding.ranks.push_back(member->rank);
    }
    std::sort(finding.ranks.begin(), finding.ranks.end());
}

Finding disagreement(std::string_view what, std::vector<Side> sides, Severity severity, Cause cause,
                     std::string_view fix) {
    constexpr std::size_t sides_shown = 4;
    Finding finding{.severity = severity, .next = shown(fix), .cause = row_of(cause).id};
    blame(minority_vote(sides, votes_of).at_fault, finding);
    Strings parts = transformed(std::span(sides).first(std::min(sides.size(), sides_shown)),
                                [](const Side& side) { return side.label + " on " + who(side); });
    if (sides.size() > sides_shown)
        parts.push_back(fmt::format("and {} more values", sides.size() - sides_shown));
    finding.summary = shown(fmt::format("{}: {}", what, join(parts, "; ")));
    return finding;
}

Version release_of(const RankSetup& rank) {
    return parse_version(rank.log != nullptr ? rank.log->version : "").value_or(newest_known);
}

/// Equal for values that NCCL reads alike. An unset variable is an empty one.
std::string meaning_of(const Entry& entry, const std::string& value, Version nccl) {
    if (!entry.is_read_by(nccl)) return "";
    if (entry.is_numeric()) {
        const auto number = parse_integer(value).value;
        const auto text = number ? std::to_string(*number) : "";
        return text == entry.default_value ? "" : text;
    }
    if (entry.kind != Kind::choices || value.empty()) return entry.name == "NCCL_NET" ? upper(value) : value;
    std::string meaning;
    for (const auto& enabled : parse_choices(entry, value, nccl).enabled)
        meaning += join({enabled.begin(), enabled.end()}, ",") + ";";
    return meaning;
}

void compare_variable(Findings& findings, const Ranks& ranks, const Entry& entry) {
    const std::string name(entry.name);
    std::map<std::pair<std::string, Version>, std::string> meanings;
    const auto sides = sides_by(ranks, [&](const RankSetup& rank) -> std::optional<Trait> {
        if (rank.environment == nullptr) return std::nullopt;
        const auto found = rank.environment->find(name);
        if (found == rank.environment->end())
            return rank.from_log ? std::nullopt : std::optional(Trait{"", "unset"});
        const auto [meaning, fresh] = meanings.try_emplace({found->second, release_of(rank)});
        if (fresh) meaning->second = meaning_of(entry, found->second, release_of(rank));
        return Trait{meaning->second, shell_word(found->second)};
    });
    if (sides.size() < 2) return;
    const auto& usual = sides.front().label;
    const bool must = entry.role == Role::must_agree;
    findings.push_back(disagreement(
        fmt::format("{} {} be the same on every rank{}", name, must ? "must" : "should",
                    must ? ", or expect a hang or wrong data" : ""),
        sides, Severity::warning,
        is_one_of(name, {"NCCL_NET", "NCCL_IB_DISABLE"}) ? Cause::transport_mismatch : Cause::bad_env,
        usual == "unset" ? "unset " + name : fmt::format("export {}={}", name, usual)));
    findings.back().variable = name;
}

/// Whether all ranks' work together is proved, in which case no difference between them is an error.
bool all_initialised(const Ranks& ranks) {
    return std::ranges::all_of(
        ranks, [](auto& rank) { return rank.log != nullptr && rank.log->stage == InitStage::complete; });
}

void compare_networks(Findings& findings, const Ranks& ranks) {
    auto sides = sides_by(ranks, [](const RankSetup& rank) -> std::optional<Trait> {
        if (rank.log == nullptr || rank.log->network.empty()) return std::nullopt;
        // The plugin that HPC-X ships talks to the built-in verbs transport.
        return Trait{rank.log->network.starts_with("IBext") ? "IB" : rank.log->network, rank.log->network};
    });
    if (sides.size() < 2) return;
    const std::size_t hosts = host_count(sides_by(ranks, [](auto&) { return Trait{}; }).front());
    if (ranks.front().from_log && hosts < 2) return;
    Finding& finding = findings.emplace_back(disagreement(
        "NCCL chose different networks, which cannot connect to each other", sides, Severity::warning,
        Cause::transport_mismatch,
        "fix the odd node's adapter, plugin or NCCL_IB_DISABLE, or export NCCL_NET=Socket everywhere"));
    if (minority_vote(sides, votes_of).majority) return;
    // In a tie, a side that uses sockets without having asked for them has lost its adapters.
    const auto fell_back = std::ranges::find_if(sides, [](const Side& side) {
        const auto* settings = side.members.front()->environment;
        return side.label == "Socket" && (settings == nullptr ? side.members.front()->from_log
                                                              : !settings->contains("NCCL_IB_DISABLE") &&
                                                                    !settings->contains("NCCL_NET"));
    });
    if (fell_back != sides.end()) blame({&*fell_back, 1}, finding);
    if (host_count(sides[0]) + host_count(sides[1]) < hosts && sides.size() == 2) finding.ranks.clear();
}

void compare_software(Findings& findings, const Ranks& ranks, Differences which) {
    const auto logged = [](const RankSetup& rank, std::string LogFacts::*fact) {
        return rank.log != nullptr ? rank.log->*fact : "";
    };
    const auto compare = [&](std::string_view what, Severity severity, Cause cause, std::string_view fix,
                             const TraitOf& trait_of) {
        if (const auto sides = sides_by(ranks, trait_of); sides.size() > 1)
            findings.push_back(disagreement(what, sides, severity, cause, fix));
    };
    const bool refuses = !all_initialised(ranks) && std::ranges::any_of(ranks, [&](auto& rank) {
        return parse_version(logged(rank, &LogFacts::version)) >= Version{2, 23};
    });
    compare("NCCL's release differs", refuses ? Severity::error : Severity::warning, Cause::version_mismatch,
            "load the same libnccl.so on every node", [&](auto& rank) {
                const auto version = parse_version(logged(rank, &LogFacts::version));
                return if_known(version ? to_text(*version) : "");
            });
    compare_networks(findings, ranks);
    if (which == Differences::serious) return;
    compare("NCCL was built for different CUDA or ROCm releases", Severity::warning, Cause::version_mismatch,
            "load the same libnccl.so on every node", [&](auto& rank) {
                const auto parts = split(logged(rank, &LogFacts::version), "+");
                return if_known(parts.size() > 1 ? parts[1] : "");
            });
    constexpr std::string_view same_driver = "install the same GPU driver on every node";
    const std::size_t before = findings.size();
    compare("the GPU driver differs", Severity::warning, Cause::version_mismatch, same_driver,
            [](auto& rank) { return if_known(rank.driver_version); });
    if (findings.size() > before) return;
    compare("the GPU driver supports different CUDA releases", Severity::warning, Cause::version_mismatch,
            same_driver, [](auto& rank) {
                const bool told = rank.log != nullptr && rank.log->versions.contains("CUDA driver");
                return if_known(told ? rank.log->versions.at("CUDA driver") : "");
            });
}

/// "10.0.0.0/24"; empty for IPv6.
std::string subnet_of(const Interface& interface) {
    in_addr address{};
    if (inet_pton(AF_INET, interface.address.c_str(), &address) != 1 || interface.prefix_length < 1 ||
        interface.prefix_length > 32)
        return "";
    address.s_addr &= htonl(~0U << (32 - interface.prefix_length));
    char text[INET_ADDRSTRLEN];
    return fmt::format("{}/{}", inet_ntop(AF_INET, &address, text, sizeof text), interface.prefix_length);
}

template <typename Test>
const Interface* find_interface(const RankSetup& rank, Test test) {
    if (rank.interfaces == nullptr) return nullptr;
    const auto found = std::find_if(rank.interfaces->begin(), rank.interfaces->end(), test);
    return found == rank.interfaces->end() ? nullptr : &*found;
}

const Interface* bootstrap_interface(const RankSetup& rank) {
    return find_interface(rank, [&](const Interface& each) {
        return rank.log != nullptr && each.address == rank.log->address;
    });
}

void add_about(Findings& findings, const Side& side, Finding finding) {
    blame({&side, 1}, finding);
    finding.summary = shown(finding.summary);
    finding.next = shown(finding.next);
    findings.push_back(std::move(finding));
}

bool on_several_hosts(const std::vector<const RankSetup*>& ranks) {
    return std::ranges::any_of(ranks, [&](auto* rank) { return rank->host != ranks.front()->host; });
}

bool on_several_machines(const std::vector<const RankSetup*>& ranks) {
    const std::string& first = ranks.front()->network_id;
    return on_several_hosts(ranks) && (first.empty() || std::ranges::any_of(ranks, [&](auto* rank) {
                                           return rank->network_id != first;
                                       }));
}

/// Subnets may well be routed to each other, so a rank is odd only if it could have joined the others'.
void compare_subnets(Findings& findings, const Ranks& ranks) {
    const auto sides = sides_by(ranks, [](const RankSetup& rank) {
        const Interface* own = bootstrap_interface(rank);
        return if_known(own != nullptr && !own->host_local ? subnet_of(*own) : "");
    });
    for (std::size_t odd = 1; odd < sides.size(); ++odd) {
        const Interface* better = find_interface(*sides[odd].members.front(), [&](const Interface& each) {
            return subnet_of(each) == sides.front().label;
        });
        if (better == nullptr) continue;
        findings.push_back(disagreement("ranks chose different subnets though they have one in common",
                                        {sides.front(), sides[odd]}, Severity::warning,
                                        Cause::wrong_interface,
                                        "export NCCL_SOCKET_IFNAME=" + shell_word("=" + better->name)));
        findings.back().variable = "NCCL_SOCKET_IFNAME";
        return;
    }
}

void compare_addresses(Findings& findings, const Ranks& ranks) {
    const auto everyone = sides_by(ranks, [](auto&) { return Trait{}; });
    const bool met = std::ranges::any_of(
        ranks, [](auto& rank) { return rank.log != nullptr && rank.log->stage >= InitStage::topology; });
    if (everyone.empty() || met || !on_several_machines(everyone.front().members)) return;
    const auto trapped = sides_by(ranks, [](const RankSetup& rank) -> std::optional<Trait> {
        const Interface* own = bootstrap_interface(rank);
        if (rank.log == nullptr ||
            !(rank.log->address.starts_with("127.") || (own != nullptr && own->host_local)))
            return std::nullopt;
        return Trait{"", fmt::format("{} ({})", rank.log->interface, rank.log->address)};
    });
    const auto add = [&](const Side& side, std::string_view why) {
        add_about(
            findings, side,
            {"NCCL_SOCKET_IFNAME", Severity::error,
             fmt::format("{} chose {}, which {}", who(side), side.label, why),
             "export NCCL_SOCKET_IFNAME='^lo,docker,virbr,veth,br-'", "", row_of(Cause::wrong_interface).id});
    };
    if (!trapped.empty()) return add(trapped.front(), "other nodes cannot reach");
    for (const Side& side :
         sides_by(ranks, [](auto& rank) { return if_known(rank.log != nullptr ? rank.log->address : ""); })) {
        if (on_several_machines(side.members))
            return add(side, "several nodes have, so it cannot tell them apart");
    }
    const auto families = sides_by(ranks, [](const RankSetup& rank) {
        return if_known(rank.log == nullptr || rank.log->address.empty() ? ""
                        : has(rank.log->address, ":")                    ? "IPv6"
                                                                         : "IPv4");
    });
    if (families.size() > 1)
        findings.push_back(disagreement("ranks chose different kinds of address", families, Severity::warning,
                                        Cause::wrong_interface, "export NCCL_SOCKET_FAMILY=AF_INET"));
    compare_subnets(findings, ranks);
}

std::string variable_of(const RankSetup& rank, const std::string& name) {
    return rank.environment != nullptr && rank.environment->contains(name) ? rank.environment->at(name) : "";
}

void compare_identities(Findings& findings, const Ranks& ranks, Differences which) {
    for (const Side& side :
         sides_by(ranks, [](auto& rank) { return if_known(variable_of(rank, "NCCL_HOSTID")); })) {
        if (!on_several_hosts(side.members)) continue;
        return add_about(
            findings, side,
            {"NCCL_HOSTID", Severity::warning,
             fmt::format("NCCL_HOSTID is {} on {}, so NCCL takes their nodes for one", side.label, who(side)),
             "unset NCCL_HOSTID"});
    }
    // NCCL itself refuses a shared GPU, so that explains no hang.
    if (which == Differences::serious || all_initialised(ranks)) return;
    const auto gpu_of = [](const RankSetup& rank) -> std::optional<Trait> {
        if (rank.log == nullptr || rank.log->gpus.size() != 1 ||
            !variable_of(rank, "NCCL_MULTI_RANK_GPU_ENABLE").empty())
            return std::nullopt;
        return Trait{join({rank.host, variable_of(rank, "NCCL_HOSTID"), rank.log->gpus.front()}, " "),
                     rank.log->gpus.front()};
    };
    if (const auto sharing = sides_by(ranks, gpu_of); !sharing.empty() && sharing.front().members.size() > 1)
        add_about(findings, sharing.front(),
                  {"", Severity::warning,
                   fmt::format("{} share GPU {}, and NCCL refuses two ranks on one", who(sharing.front()),
                               sharing.front().label),
                   "choose each rank's GPU by its local rank", "", row_of(Cause::duplicate_gpu).id});
}

}  // namespace

Findings compare_ranks(const Ranks& ranks, Differences which) {
    std::set<std::string_view> names;
    for (const RankSetup& rank : ranks) {
        if (rank.environment == nullptr) continue;
        for (const auto& [name, value] : *rank.environment)
            names.insert(name);
    }
    Findings found;
    for (const Entry& entry : catalogue()) {
        if ((entry.role == Role::must_agree ||
             (entry.role == Role::should_agree && which == Differences::all)) &&
            names.contains(entry.name))
            compare_variable(found, ranks, entry);
    }
    compare_software(found, ranks, which);
    // A log shows neither the interfaces of a node nor whether two host names are one machine.
    if (!ranks.empty() && !ranks.front().from_log) {
        compare_addresses(found, ranks);
        compare_identities(found, ranks, which);
    }
    Findings findings;
    merge(findings, found);
    return findings;
}

}  // namespace nccl_diag::env
