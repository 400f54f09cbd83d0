#include "health/sweep_findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

constexpr std::string_view link_cause = "bad-link", group_cause = "bad-group";
constexpr const char* install_advice =
    "see that nccl-diag, its test programs and their libraries are at the same paths there, and that srun "
    "works";

using Traits = std::map<std::string, std::string>;

/// Those in which less is a fault start with '#'.
Traits traits_of_node(const NodeResult& result) {
    const Document& node = result.check["node"];
    Traits traits;
    for (const std::string& name : node["versions"].keys())
        traits[name] = node["versions"][name].text();
    if (node["nccl"].known()) traits["NCCL"] = node["nccl"].text();
    long long ports = 0, gigabits = 0, nvlinks = 0;
    std::set<std::string> firmware;
    for (const Document& port : node["ports"].items()) {
        if (!port["state"].text().starts_with("ACTIVE")) continue;
        ++ports;
        gigabits += port["gigabits"].integer();
        firmware.insert(port["firmware"].text());
    }
    for (const Document& gpu : node["gpus"].items())
        nvlinks += std::ssize(gpu["nvlinks"].items());
    if (!firmware.empty()) traits["adapter firmware"] = list_text({firmware.begin(), firmware.end()});
    if (node["ports"].known()) {
        traits["#active RDMA ports"] = std::to_string(ports);
        traits["#Gb/s of RDMA"] = std::to_string(gigabits);
    }
    if (node["gpus"].known()) {
        traits["#GPUs"] = std::to_string(gpus_of(result));
        traits["#NVLinks"] = std::to_string(nvlinks);
    }
    return traits;
}

/// `nodes_by_value` is how one trait is spread over nodes that should be alike.
void compare_trait(HealthFindings& findings, const std::string& trait,
                   const std::map<std::string, std::vector<std::string>>& nodes_by_value, bool with_nccl) {
    auto usual = nodes_by_value.begin();
    std::size_t total = 0;
    for (auto each = nodes_by_value.begin(); each != nodes_by_value.end(); ++each) {
        total += each->second.size();
        if (each->second.size() >= usual->second.size()) usual = each;
    }
    const bool counted = trait.starts_with('#'), majority = 2 * usual->second.size() > total;
    for (const auto& [value, nodes] : nodes_by_value) {
        if (value == usual->first) continue;
        const std::string others = compress_hostlist(usual->second), these = compress_hostlist(nodes);
        if (counted) {
            findings.push_back({trait.find("RDMA") == std::string::npos ? "gpu-error" : "rdma-error",
                                fmt::format("{}: {} {}, where {} have {}", these, value, trait.substr(1),
                                            others, usual->first),
                                "run `nccl-diag check` there", nodes, "",
                                majority && std::stoll(value) < std::stoll(usual->first), false});
        } else {
            // Two releases of NCCL refuse each other, so the fewer cannot be paired.
            findings.push_back(
                {"version-mismatch",
                 fmt::format("{}: {} {}, where {} have {}", these, trait, value, others, usual->first),
                 "install the same on all", nodes, "", with_nccl && trait == "NCCL", majority});
        }
    }
}

/// One finding for all the nodes on which `check` said the same.
void gather_own_findings(HealthFindings& findings, const std::vector<NodeResult>& nodes) {
    std::map<std::string, HealthFinding> by_summary;
    for (const NodeResult& node : nodes) {
        for (const Document& told : node.check["findings"].items()) {
            HealthFinding& finding = by_summary[told["severity"].text() + told["summary"].text()];
            finding.cause = told["cause"].text();
            finding.summary = told["summary"].text();
            finding.error = told["severity"].text() == "error";
            if (!told["next"].items().empty()) finding.next = told["next"].items()[0].text();
            finding.hosts.push_back(node.node.name);
        }
    }
    for (auto& [key, finding] : by_summary) {
        // Slurm passes on the limits of whoever runs the sweep, so one that every node has may be theirs.
        const auto checked = std::ranges::count_if(nodes, [](auto& node) { return node.check.known(); });
        if (finding.cause == "memlock-limit" && std::ssize(finding.hosts) == checked) finding.proved = false;
        finding.summary = compress_hostlist(finding.hosts) + ": " + finding.summary;
        findings.push_back(std::move(finding));
    }
}

std::string trial_text(const Trial& trial, double usual_rate) {
    if (trial.outcome == Outcome::slow)
        return fmt::format("ran at {:.3g} GB/s, where {:.3g} is usual", trial.rate, usual_rate);
    const bool explained = !trial.note.empty() && trial.outcome != Outcome::wrong;
    return word_for(trial.outcome) + (explained ? " (" + trial.note + ')' : "");
}

/// Of the trials of `members` with good nodes, the one that says most, and those nodes.
std::pair<Trial, std::vector<int>> worst_trial(const Located& located, const std::set<int>& members) {
    Trial worst{.outcome = Outcome::passed};
    std::map<Outcome, int> counts;
    std::vector<int> partners;
    for (const Trial& trial : located.trials) {
        const int partner = members.contains(trial.one)     ? trial.other
                            : members.contains(trial.other) ? trial.one
                                                            : -1;
        if (trial.outcome == Outcome::passed || trial.outcome == Outcome::not_started ||
            !std::ranges::binary_search(located.good, partner))
            continue;
        if (std::ranges::count(partners, partner) == 0) partners.push_back(partner);
        const int count = counts[trial.outcome] += trial.outcome == Outcome::wrong ? 1000 : 1;
        if (count >= counts[worst.outcome]) worst = trial;
    }
    return {worst, partners};
}

std::string model_of(const NodeResult& node) {
    const auto& gpus = node.check["node"]["gpus"].items();
    return gpus.empty() ? "" : gpus.front()["model"].text();
}

/// Why a node may have done badly without being bad; empty if there is no such reason.
std::string excuse_for(const Sweep& sweep, const NodeResult& node) {
    bool has_like = false, has_sibling = node.node.leaf.empty();
    std::vector<int> working = sweep.located.good;
    for (const std::vector<int>& group : sweep.located.groups)
        working.insert(working.end(), group.begin(), group.end());
    for (const int number : working) {
        const NodeResult& other = sweep.nodes[sweep.paired[number]];
        has_like |= model_of(other) == model_of(node);
        has_sibling |= other.node.leaf == node.node.leaf;
    }
    if (!has_like) return "; but no good node has its model of GPU";
    return has_sibling ? "" : "; but no good node is under its switch " + node.node.leaf;
}

}  // namespace

int gpus_of(const NodeResult& node) {
    const Document& read = node.check["node"];
    if (read["gpus"].known()) return static_cast<int>(read["gpus"].items().size());
    return static_cast<int>(std::ranges::count_if(
        read["pci"].items(), [](auto& device) { return device["kind"].text() == "gpu"; }));
}

std::string address_on(const NodeResult& node, const std::string& interface) {
    for (const Document& entry : node.check["node"]["interfaces"].items()) {
        if (entry["name"].text() == interface) return entry["address"].text();
    }
    return "";
}

std::string word_for(Outcome outcome) {
    constexpr const char* words[] = {"passed", "was slow",          "timed out",
                                     "failed", "gave wrong values", "could not start"};
    return words[static_cast<int>(outcome)];
}

HealthFindings compare_nodes(const std::vector<NodeResult>& nodes, bool with_nccl,
                             const std::string& interface) {
    HealthFindings findings;
    gather_own_findings(findings, nodes);
    std::map<std::pair<std::string, std::string>, std::map<std::string, std::vector<std::string>>> spread;
    std::vector<std::string> unconnected;
    std::size_t answering = 0;
    for (const NodeResult& node : nodes) {
        const std::string& name = node.node.name;
        if (!node.check.known()) {
            findings.push_back({node.lost ? "node-lost" : "untested",
                                name + ' ' + node.silence,
                                node.lost ? "look at slurmd and the file systems there" : install_advice,
                                {name},
                                "",
                                node.lost,
                                node.lost});
            continue;
        }
        ++answering;
        if (!interface.empty() && address_on(node, interface).empty()) unconnected.push_back(name);
        for (const auto& [trait, value] : traits_of_node(node))
            spread[{trait, trait == "NCCL" ? "" : model_of(node)}][value].push_back(name);
    }
    if (!unconnected.empty()) {
        if (unconnected.size() == answering)
            throw std::runtime_error("no node has an address on " + interface);
        findings.push_back({"wrong-interface",
                            compress_hostlist(unconnected) + ": no address on " + interface,
                            "see ip address there", unconnected, "", true, false});
    }
    for (const auto& [kind, nodes_by_value] : spread)
        compare_trait(findings, kind.first, nodes_by_value, with_nccl);
    return findings;
}

HealthFindings pair_findings(const Sweep& sweep) {
    const Located& located = sweep.located;
    const auto node_at = [&](int number) -> const SweptNode& {
        return sweep.nodes[sweep.paired[number]].node;
    };
    const auto names_of = [&](const auto& numbers) {
        std::vector<std::string> names;
        names.reserve(numbers.size());
        for (const int number : numbers)
            names.push_back(node_at(number).name);
        return names;
    };
    HealthFindings findings;
    for (const int node : located.bad) {
        const auto [trial, partners] = worst_trial(located, {node});
        const std::string& name = node_at(node).name;
        const bool wrong = trial.outcome == Outcome::wrong;
        const std::string excuse = wrong ? "" : excuse_for(sweep, sweep.nodes[sweep.paired[node]]);
        findings.push_back(
            {wrong                            ? "wrong-values"
             : trial.outcome == Outcome::slow ? "slow-node"
                                              : "bad-node",
             fmt::format("{} {} with {}, which work with others{}", name,
                         trial_text(trial, located.usual_rate), list_text(names_of(partners)), excuse),
             wrong ? "keep jobs off it, and test its GPUs' memory and its adapters"
                   : "check its cables, switch ports and firewall, and run `nccl-diag check` there",
             {name},
             "",
             true,
             excuse.empty()});
    }

    std::map<std::string, std::set<int>> groups;
    for (const std::vector<int>& group : located.groups) {
        const std::string& leaf = node_at(group[0]).leaf;
        const bool one_leaf =
            !leaf.empty() && std::ranges::all_of(group, [&](int node) { return node_at(node).leaf == leaf; });
        groups[one_leaf
                   ? "the uplinks of switch " + leaf
                   : "what they share with " + node_at(group[0]).name + ": a switch's uplinks, or a setting"]
            .insert(group.begin(), group.end());
    }
    for (const auto& [shared, members] : groups) {
        findings.push_back({std::string(group_cause),
                            fmt::format("{} work with each other, but with other nodes they {}",
                                        compress_hostlist(names_of(members)),
                                        trial_text(worst_trial(located, members).first, located.usual_rate)),
                            "check " + shared, names_of(members), "", true, false});
    }

    const auto ends_of = [&](const Trial& trial) {
        return names_of(std::vector{std::min(trial.one, trial.other), std::max(trial.one, trial.other)});
    };
    for (const Trial& trial : located.bad_links) {
        const bool alone = located.good.empty();
        findings.push_back(
            {std::string(alone                             ? "bad-pair"
                         : trial.outcome == Outcome::wrong ? "wrong-values"
                                                           : link_cause),
             fmt::format("the pair {} {}, and was bad again and again{}", list_text(ends_of(trial)),
                         trial_text(trial, located.usual_rate), alone ? "" : "; each works with others"),
             alone ? "sweep more nodes, to tell the two from the link"
                   : "check the route between them; until then, a job must do without one of the two",
             ends_of(trial), "", true, false});
    }
    for (const Trial& trial : located.flukes) {
        const bool wrong = trial.outcome == Outcome::wrong;
        findings.push_back(
            {.cause = wrong ? "wrong-values" : "unconfirmed",
             .summary = fmt::format("the pair {} {}, but that was not confirmed", list_text(ends_of(trial)),
                                    trial_text(trial, located.usual_rate)),
             .next = "sweep again",
             .hosts = wrong ? ends_of(trial) : std::vector<std::string>{},
             .error = wrong,
             .proved = false});
    }
    if (const auto& rates = located.uneven_rates) {
        findings.push_back(
            {.cause = "slow-path",
             .summary = fmt::format("neighbours reach {:.3g} GB/s, and nodes half the list apart {:.3g}",
                                    rates->first, rates->second),
             .next = "unless the fabric is built so, check the switches' uplinks, and sweep each half alone",
             .error = false,
             .proved = false});
    }
    if (!located.untested.empty()) {
        const int first = located.untested.front();
        const auto example = std::ranges::find_if(
            located.trials, [&](const Trial& trial) { return trial.one == first || trial.other == first; });
        findings.push_back(
            {"untested",
             fmt::format("{} went untested: a pair with {} {}", compress_hostlist(names_of(located.untested)),
                         node_at(first).name, trial_text(*example, located.usual_rate)),
             install_advice, names_of(located.untested), "", located.good.empty(), false});
    }
    if (located.undecided.empty() || sweep.paired.size() == 2) return findings;
    std::string summary = "too few pairs worked to judge " + compress_hostlist(names_of(located.undecided));
    if (located.good.empty())
        summary += "; the first " + trial_text(located.trials.front(), located.usual_rate);
    findings.push_back(
        {.cause = "unknown",
         .summary = summary,
         .next = "look for a cause that they share, in the pairs' logs and with `nccl-diag env`",
         .proved = false});
    return findings;
}

std::set<std::string> excluded_nodes(const HealthFindings& findings) {
    std::set<std::string> excluded;
    for (const HealthFinding& finding : findings) {
        // A node with fewer devices may be built so, and so is not drained.
        const bool lacks_devices = finding.cause == "gpu-error" || finding.cause == "rdma-error";
        if (finding.error && (finding.proved || lacks_devices))
            excluded.insert(finding.hosts.begin(), finding.hosts.end());
    }
    return excluded;
}

std::set<std::string> suspected_nodes(const HealthFindings& findings) {
    std::set<std::string> suspected;
    for (const HealthFinding& finding : findings) {
        if (finding.error && finding.cause != "untested")
            suspected.insert(finding.hosts.begin(), finding.hosts.end());
    }
    for (const std::string& node : excluded_nodes(findings))
        suspected.erase(node);
    return suspected;
}

std::set<std::string> nodes_to_spare(const HealthFindings& findings) {
    std::set<std::string> spared;
    std::map<std::string, int> bad_links;
    for (const HealthFinding& finding : findings) {
        if (!finding.error) continue;
        if (finding.cause != link_cause) spared.insert(finding.hosts.begin(), finding.hosts.end());
        for (const std::string& host : finding.hosts)
            ++bad_links[host];
    }
    for (const HealthFinding& finding : findings) {
        if (finding.cause != link_cause) continue;
        const std::string &one = finding.hosts[0], &other = finding.hosts[1];
        if (!spared.contains(one) && !spared.contains(other))
            spared.insert(bad_links[one] > bad_links[other] ? one : other);
    }
    return spared;
}

std::map<std::string, std::string> nodes_to_drain(const HealthFindings& findings) {
    std::map<std::string, std::string> reasons;
    for (const HealthFinding& finding : findings) {
        if (!finding.error || !finding.proved) continue;
        for (const std::string& host : finding.hosts)
            reasons.emplace(host,
                            printable(fmt::format("nccl-diag: {}: {:.160}", finding.cause, finding.summary)));
    }
    return reasons;
}

}  // namespace nccl_diag::health
