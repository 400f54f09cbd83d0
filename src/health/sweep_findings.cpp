#include "health/sweep_findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "health/drain_reason.h"
#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag::health {
namespace {

constexpr const char* link_cause = "bad-link";
constexpr const char* install_advice =
    "see that srun works there, and that nccl-diag is at the same path. GPUs need its `bench`, which pip and "
    "the tarball lack; --gpus-per-node 0 tests TCP alone";

/// Something in which nodes should be alike.
struct Trait {
    /// For a count, in which less is a fault, the cause of that fault; empty for a version.
    std::string shortfall_cause;
    std::string name;
    std::string model;  ///< Only nodes with this model of GPU are compared.

    /// Counts are reported first, and then versions, each by name.
    bool operator<(const Trait& other) const {
        return std::tuple(shortfall_cause.empty(), name, model) <
               std::tuple(other.shortfall_cause.empty(), other.name, other.model);
    }
};

std::string model_of(const NodeResult& node) {
    const auto& gpus = or_empty(node.check.node.gpus);
    return gpus.empty() ? "" : gpus.front().model.value_or("");
}

std::map<Trait, std::string> traits_of_node(const NodeResult& result) {
    const NodeInfo& node = result.check.node;
    const std::string model = model_of(result);
    std::map<Trait, std::string> traits;
    for (const auto& [name, version] : node.versions)
        traits[{"", name, model}] = version;
    if (node.nccl) traits[{"", "NCCL", ""}] = *node.nccl;
    long long ports = 0, gigabits = 0, nvlinks = 0;
    std::set<std::string> firmware;
    for (const VerbsPort& port : or_empty(node.ports)) {
        if (!port.active()) continue;
        ++ports;
        gigabits += port.gigabits.value_or(0);
        firmware.insert(port.firmware);
    }
    for (const GpuHealth& gpu : or_empty(node.gpus))
        nvlinks += std::ssize(or_empty(gpu.nvlinks));
    if (!firmware.empty())
        traits[{"", "adapter firmware", model}] = list_text({firmware.begin(), firmware.end()});
    if (node.ports) {
        traits[{"rdma-error", "active RDMA ports", model}] = std::to_string(ports);
        traits[{"rdma-error", "Gb/s of RDMA", model}] = std::to_string(gigabits);
    }
    if (node.gpus) {
        traits[{"gpu-error", "GPUs", model}] = std::to_string(gpus_of(result));
        traits[{"gpu-error", "NVLinks", model}] = std::to_string(nvlinks);
    }
    return traits;
}

/// `nodes_by_value` is how one trait is spread over nodes that should be alike.
void compare_trait(Findings& findings, const Trait& trait,
                   const std::map<std::string, std::vector<std::string>>& nodes_by_value, bool with_nccl) {
    auto usual = nodes_by_value.begin();
    std::size_t total = 0;
    for (auto each = nodes_by_value.begin(); each != nodes_by_value.end(); ++each) {
        total += each->second.size();
        if (each->second.size() >= usual->second.size()) usual = each;
    }
    const bool majority = 2 * usual->second.size() > total;
    for (const auto& [value, nodes] : nodes_by_value) {
        if (value == usual->first) continue;
        const std::string others = compress_hostlist(usual->second), these = compress_hostlist(nodes);
        if (!trait.shortfall_cause.empty()) {
            findings.push_back({.severity = majority && std::stoll(value) < std::stoll(usual->first)
                                                ? Severity::error
                                                : Severity::warning,
                                .summary = fmt::format("{}: {} {}, where {} have {}", these, value,
                                                       trait.name, others, usual->first),
                                .next = "run `nccl-diag check` there",
                                .cause = trait.shortfall_cause,
                                .hosts = nodes,
                                .proved = false});
        } else {
            // Two releases of NCCL refuse each other, so the minority cannot be paired.
            findings.push_back(
                {.severity = with_nccl && trait.name == "NCCL" ? Severity::error : Severity::warning,
                 .summary = fmt::format("{}: {} {}, where {} have {}", these, trait.name, value, others,
                                        usual->first),
                 .next = "install the same on all",
                 .cause = "version-mismatch",
                 .hosts = nodes,
                 .proved = majority});
        }
    }
}

/// One finding for all the nodes on which `check` said the same.
void gather_own_findings(Findings& findings, const std::vector<NodeResult>& nodes) {
    std::map<std::string, Finding> by_summary;
    for (const NodeResult& node : nodes) {
        for (const StepFinding& reported : node.check.findings) {
            Finding& finding = by_summary[std::string(enum_name(reported.severity)) + reported.summary];
            finding.cause = reported.cause;
            finding.summary = reported.summary;
            finding.severity = reported.severity;
            if (!reported.next.empty()) finding.next = reported.next[0];
            finding.hosts.push_back(node.node.name);
        }
    }
    for (auto& [key, finding] : by_summary) {
        // Slurm passes on the limits of whoever runs the sweep, so one that every node has may be theirs.
        const auto checked = std::ranges::count_if(nodes, &NodeResult::answered);
        if (finding.cause == "memlock-limit" && std::ssize(finding.hosts) == checked) finding.proved = false;
        finding.summary = compress_hostlist(finding.hosts) + ": " + finding.summary;
        findings.push_back(std::move(finding));
    }
}

std::string trial_text(const Trial& trial, double usual_rate) {
    if (trial.outcome == Outcome::slow)
        return fmt::format("ran at {:.3g} GB/s, where {:.3g} is usual", trial.rate, usual_rate);
    const bool explained = !trial.note.empty() && trial.outcome != Outcome::wrong;
    return enum_name(trial.outcome) + (explained ? " (" + trial.note + ')' : "");
}

/// Of the trials of `members` with good nodes, the one that says most, and those nodes.
std::pair<Trial, std::vector<int>> worst_trial(const SearchResult& search, const std::set<int>& members) {
    Trial worst{.outcome = Outcome::passed};
    std::map<Outcome, int> counts;
    std::vector<int> partners;
    for (const Trial& trial : search.trials) {
        const int partner = members.contains(trial.one)     ? trial.other
                            : members.contains(trial.other) ? trial.one
                                                            : -1;
        if (trial.outcome == Outcome::passed || trial.outcome == Outcome::not_started ||
            !std::ranges::binary_search(search.good, partner))
            continue;
        if (std::ranges::count(partners, partner) == 0) partners.push_back(partner);
        const int count = counts[trial.outcome] += trial.outcome == Outcome::wrong ? 1000 : 1;
        if (count >= counts[worst.outcome]) worst = trial;
    }
    return {worst, partners};
}

/// Why a node may have done badly without being bad; empty if there is no such reason.
std::string caveat_for(const Sweep& sweep, const NodeResult& node) {
    bool has_same_model = false, has_same_switch = node.node.leaf.empty();
    std::vector<int> working = sweep.search.good;
    for (const std::vector<int>& group : sweep.search.groups)
        working.insert(working.end(), group.begin(), group.end());
    for (const int number : working) {
        const NodeResult& other = sweep.paired_node(number);
        has_same_model |= model_of(other) == model_of(node);
        has_same_switch |= other.node.leaf == node.node.leaf;
    }
    if (!has_same_model) return "; but no good node has its model of GPU";
    return has_same_switch ? "" : "; but no good node is under its switch " + node.node.leaf;
}

}  // namespace

int gpus_of(const NodeResult& node) {
    const NodeInfo& info = node.check.node;
    return static_cast<int>(info.gpus
                                ? std::ssize(*info.gpus)
                                : std::ranges::count(or_empty(info.pci), DeviceKind::gpu, &PciDevice::kind));
}

std::string address_on(const NodeResult& node, const std::string& interface) {
    for (const InterfaceAddress& entry : or_empty(node.check.node.interfaces)) {
        if (entry.name == interface) return entry.address;
    }
    return "";
}

Findings compare_nodes(const std::vector<NodeResult>& nodes, bool with_nccl, const std::string& interface) {
    Findings findings;
    gather_own_findings(findings, nodes);
    std::map<Trait, std::map<std::string, std::vector<std::string>>> spread;
    std::vector<std::string> unconnected;
    std::size_t answering = 0;
    for (const NodeResult& node : nodes) {
        const std::string& name = node.node.name;
        if (!node.answered) {
            const std::string summary = name + ' ' + node.failure;
            findings.push_back(node.lost ? Finding{.severity = Severity::error,
                                                   .summary = summary,
                                                   .next = "look at slurmd and the file systems there",
                                                   .cause = "node-lost",
                                                   .hosts = {name}}
                                         : Finding{.severity = Severity::warning,
                                                   .summary = summary,
                                                   .next = install_advice,
                                                   .cause = "untested",
                                                   .hosts = {name},
                                                   .proved = false});
            continue;
        }
        ++answering;
        if (!interface.empty() && address_on(node, interface).empty()) unconnected.push_back(name);
        for (const auto& [trait, value] : traits_of_node(node))
            spread[trait][value].push_back(name);
    }
    if (!unconnected.empty()) {
        if (unconnected.size() == answering)
            throw std::runtime_error("no node has an address on " + interface);
        findings.push_back({.severity = Severity::error,
                            .summary = compress_hostlist(unconnected) + ": no address on " + interface,
                            .next = "see ip address there",
                            .cause = "wrong-interface",
                            .hosts = unconnected,
                            .proved = false});
    }
    for (const auto& [trait, nodes_by_value] : spread)
        compare_trait(findings, trait, nodes_by_value, with_nccl);
    return findings;
}

/// Words each part of the search's result: bad nodes, groups, links, and then what could not be decided.
Findings pair_findings(const Sweep& sweep) {
    const SearchResult& search = sweep.search;
    const auto node_at = [&](int number) -> const SweptNode& { return sweep.paired_node(number).node; };
    const auto names_of = [&](const auto& numbers) {
        return transformed(numbers, [&](int number) { return node_at(number).name; });
    };
    Findings findings;
    for (const int node : search.bad) {
        const auto [trial, partners] = worst_trial(search, {node});
        const std::string& name = node_at(node).name;
        const bool wrong = trial.outcome == Outcome::wrong;
        const std::string caveat = wrong ? "" : caveat_for(sweep, sweep.paired_node(node));
        const char* cause = wrong                            ? "wrong-values"
                            : trial.outcome == Outcome::slow ? "slow-node"
                                                             : "bad-node";
        const char* next =
            wrong ? "keep jobs off it, and test its GPUs' memory and its adapters"
                  : "check its cables, switch ports and firewall, and run `nccl-diag check` there";
        const std::string summary =
            fmt::format("{} {} with {}, which work with others{}", name, trial_text(trial, search.usual_rate),
                        list_text(names_of(partners)), caveat);
        findings.push_back({.severity = Severity::error,
                            .summary = summary,
                            .next = next,
                            .cause = cause,
                            .hosts = {name},
                            .proved = caveat.empty()});
    }

    std::map<std::string, std::set<int>> groups;
    for (const std::vector<int>& group : search.groups) {
        const std::string& leaf = node_at(group[0]).leaf;
        const bool one_leaf =
            !leaf.empty() && std::ranges::all_of(group, [&](int node) { return node_at(node).leaf == leaf; });
        groups[one_leaf
                   ? "the uplinks of switch " + leaf
                   : "what they share with " + node_at(group[0]).name + ": a switch's uplinks, or a setting"]
            .insert(group.begin(), group.end());
    }
    for (const auto& [shared, members] : groups) {
        findings.push_back(
            {.severity = Severity::error,
             .summary = fmt::format("{} work with each other, but with other nodes they {}",
                                    compress_hostlist(names_of(members)),
                                    trial_text(worst_trial(search, members).first, search.usual_rate)),
             .next = "check " + shared,
             .cause = "bad-group",
             .hosts = names_of(members),
             .proved = false});
    }

    const auto ends_of = [&](const Trial& trial) {
        return names_of(std::vector{std::min(trial.one, trial.other), std::max(trial.one, trial.other)});
    };
    for (const Trial& trial : search.bad_links) {
        const bool alone = search.good.empty();
        findings.push_back(
            {.severity = Severity::error,
             .summary =
                 fmt::format("the pair {} {}, and was bad again and again{}", list_text(ends_of(trial)),
                             trial_text(trial, search.usual_rate), alone ? "" : "; each works with others"),
             .next = alone ? "sweep more nodes, to tell the two from the link"
                           : "check the route between them; until then, a job must do without one of the two",
             .cause = alone                             ? "bad-pair"
                      : trial.outcome == Outcome::wrong ? "wrong-values"
                                                        : link_cause,
             .hosts = ends_of(trial),
             .proved = false});
    }
    for (const Trial& trial : search.unconfirmed) {
        const bool wrong = trial.outcome == Outcome::wrong;
        findings.push_back(
            {.severity = wrong ? Severity::error : Severity::warning,
             .summary = fmt::format("the pair {} {}, but that was not confirmed", list_text(ends_of(trial)),
                                    trial_text(trial, search.usual_rate)),
             .next = "sweep again",
             .cause = wrong ? "wrong-values" : "unconfirmed",
             .hosts = wrong ? ends_of(trial) : std::vector<std::string>{},
             .proved = false});
    }
    if (const auto& rates = search.uneven_rates) {
        findings.push_back(
            {.severity = Severity::warning,
             .summary = fmt::format("neighbours reach {:.3g} GB/s, and nodes half the list apart {:.3g}",
                                    rates->first, rates->second),
             .next = "unless the fabric is built so, check the switches' uplinks, and sweep each half alone",
             .cause = "slow-path",
             .proved = false});
    }
    if (!search.untested.empty()) {
        const int first = search.untested.front();
        const auto example = std::ranges::find_if(
            search.trials, [&](const Trial& trial) { return trial.one == first || trial.other == first; });
        findings.push_back(
            {.severity = search.good.empty() ? Severity::error : Severity::warning,
             .summary = fmt::format("{} went untested: a pair with {} {}",
                                    compress_hostlist(names_of(search.untested)), node_at(first).name,
                                    trial_text(*example, search.usual_rate)),
             .next = install_advice,
             .cause = "untested",
             .hosts = names_of(search.untested),
             .proved = false});
    }
    if (search.undecided.empty() || sweep.paired.size() == 2) return findings;
    std::string summary = "too few pairs worked to judge " + compress_hostlist(names_of(search.undecided));
    if (search.good.empty()) summary += "; the first " + trial_text(search.trials.front(), search.usual_rate);
    findings.push_back(
        {.severity = Severity::error,
         .summary = summary,
         .next = "look for a cause that they share, in the pairs' logs and with `nccl-diag env`",
         .cause = "unknown",
         .proved = false});
    return findings;
}

std::vector<NodeRow> node_rows(const Sweep& sweep) {
    std::map<std::string, std::string> results;
    for (const Finding& finding : sweep.findings) {
        // One end of a pair with wrong values is most likely good.
        const bool of_pair = finding.cause == "wrong-values" && !finding.proved;
        for (const std::string& host : finding.hosts) {
            if (finding.is_error() || finding.cause == "untested")
                results.emplace(host, of_pair ? "suspect" : finding.cause);
        }
    }
    for (const int node : sweep.search.undecided)
        results.emplace(sweep.paired_node(node).node.name, "unknown");
    std::vector<double> best(sweep.nodes.size());
    for (const Trial& trial : sweep.search.trials) {
        for (const int end : {sweep.paired[trial.one], sweep.paired[trial.other]})
            best[end] = std::max(best[end], trial.rate);
    }
    std::vector<NodeRow> rows;
    for (std::size_t index = 0; index < best.size(); ++index) {
        const NodeResult& node = sweep.nodes[index];
        rows.push_back({node.node.name, node.node.leaf, results.emplace(node.node.name, "good").first->second,
                        best[index] > 0 ? std::optional(best[index]) : std::nullopt, node.risen_counters,
                        node.answered ? std::optional(node.check.checks) : std::nullopt});
    }
    return rows;
}

std::set<std::string> excluded_nodes(const Findings& findings) {
    std::set<std::string> excluded;
    for (const Finding& finding : findings) {
        // A node with fewer devices may be built that way, so it is excluded but not drained.
        const bool lacks_devices = finding.cause == "gpu-error" || finding.cause == "rdma-error";
        if (finding.is_error() && (finding.proved || lacks_devices))
            excluded.insert(finding.hosts.begin(), finding.hosts.end());
    }
    return excluded;
}

std::set<std::string> suspected_nodes(const Findings& findings) {
    std::set<std::string> suspected;
    for (const Finding& finding : findings) {
        if (finding.is_error() && finding.cause != "untested")
            suspected.insert(finding.hosts.begin(), finding.hosts.end());
    }
    for (const std::string& node : excluded_nodes(findings))
        suspected.erase(node);
    return suspected;
}

std::set<std::string> nodes_to_leave_out(const Findings& findings) {
    std::set<std::string> left_out;
    std::map<std::string, int> bad_links;
    for (const Finding& finding : findings) {
        if (!finding.is_error()) continue;
        if (finding.cause != link_cause) left_out.insert(finding.hosts.begin(), finding.hosts.end());
        for (const std::string& host : finding.hosts)
            ++bad_links[host];
    }
    for (const Finding& finding : findings) {
        if (finding.cause != link_cause) continue;
        const std::string &one = finding.hosts[0], &other = finding.hosts[1];
        if (!left_out.contains(one) && !left_out.contains(other))
            left_out.insert(bad_links[one] > bad_links[other] ? one : other);
    }
    return left_out;
}

std::map<std::string, std::string> nodes_to_drain(const Findings& findings) {
    std::map<std::string, std::string> reasons;
    for (const Finding& finding : findings) {
        if (!finding.is_error() || !finding.proved) continue;
        for (const std::string& host : finding.hosts)
            reasons.emplace(host, with_checksum(printable(fmt::format("{}{}: {:.160}", drained_by_sweep,
                                                                      finding.cause, finding.summary))));
    }
    return reasons;
}

}  // namespace nccl_diag::health
