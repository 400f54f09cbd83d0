#include "fabric/traffic.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "util/format.h"

namespace nccl_diag::fabric {
namespace {

constexpr double significance_level = 1e-3;
/// In Gb/s or GB. Less is the switches' own control traffic, which is not hashed.
constexpr double min_judged = 0.05;

struct LivePort {
    std::string leaf, neighbour;
    std::string cage;  ///< "swp17" for "swp17s0".
    bool aliased = false, to_spine = false;
    std::array<double, 2> traffic{}, drops{};
};

bool matches(const std::string& pattern, const std::string& text) {
    return fnmatch(pattern.c_str(), text.c_str(), FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

/// "gx001" for "R07_gx001-r2": without a rack before and a port after.
std::string neighbour_in(const std::string& alias) {
    std::string name = alias;
    if (matches("r?(ack)+([0-9])*([a-z])_?*", name)) name.erase(0, name.find('_') + 1);
    // "rack-p1" and "h100-node01" are names.
    const std::size_t dash = name.rfind('-');
    if (matches("*[0-9]*-*", name) && (is_port_name(name.substr(dash + 1)) || matches("*-[ab]", name)))
        name.erase(dash);
    return name;
}

/// A bound on the chance that some one of `paths` gets `share` of `flows` equal flows, hashed fairly.
double chance_of_share(double share, int flows, int paths) {
    double tail = 0;
    for (int taken = static_cast<int>(share * flows + 0.1); taken <= flows; ++taken) {
        tail += std::exp(std::lgamma(flows + 1) - std::lgamma(taken + 1) - std::lgamma(flows - taken + 1) -
                         taken * std::log(paths) + (flows - taken) * std::log1p(-1.0 / paths));
    }
    return std::min(1.0, paths * tail);
}

/// Management ports carry no job, and bridges and bonds would count their members again.
bool is_front_port(const std::string& name) {
    return !matches("@(lo|total|eth[01]|mgmt*|br*|vlan*|bond*|peerlink*|swid*|vni*|vxlan*|vrf*|docker*|*.*)",
                    name);
}

void require_enough(const std::string& name, const Leaf& leaf, const Options& options) {
    bool measured = false, named = false, summed = false, steady = false;
    int trend = 0;
    for (const auto& [port_name, port] : leaf.ports) {
        measured |= port.rate_samples > 0 || port.bytes[in].readings > 1;
        named |= !port.alias.empty();
        trend += port.bytes[in].trend + port.bytes[out].trend;
        if (port.last_total_rate > 0)
            (port.rate_samples > 8 && port.rising_rates + 1 == port.rate_samples ? summed : steady) = true;
    }
    if (!measured)
        throw std::runtime_error(name +
                                 " has no traffic: give bwm-ng's CSV, or two readings of its counters");
    // Taking them for cleared would report every drop since the switch started.
    if (trend < 0)
        throw std::runtime_error(name +
                                 "'s counters fall: they were cleared, or the readings are out of order; "
                                 "name their files 'before' and 'after', or number them");
    if (summed && !steady)
        throw std::runtime_error(name + "'s rates only ever rise: run bwm-ng without -T sum");
    if (!named && options.spines.empty())
        throw std::runtime_error(
            name + " has no aliases: add `net show interface alias`, or name its uplinks with --spines");
}

/// The neighbours with an alias that all leaves have, if the others have fewer.
std::set<std::string> shared_neighbours(const std::vector<LivePort>& ports, std::size_t leaves) {
    std::map<std::string, std::set<std::string>> leaves_of;
    for (const LivePort& port : ports) {
        if (port.aliased) leaves_of[port.neighbour].insert(port.leaf);
    }
    std::set<std::string> shared;
    for (const auto& [neighbour, its_leaves] : leaves_of) {
        if (its_leaves.size() == leaves) shared.insert(neighbour);
    }
    return shared.size() < leaves_of.size() ? shared : std::set<std::string>{};
}

/// Guesses the uplinks of the leaves on which no alias names a spine: the neighbours that all leaves share,
/// or else the ports without an alias.
void find_unnamed_spines(std::vector<LivePort>& ports, std::size_t leaves) {
    std::set<std::string> named, with_busy_uplink;
    // For each cage, how many more of its ports lead to nodes than have no alias.
    std::map<std::string, int> node_port_surplus;
    for (const LivePort& port : ports) {
        if (port.to_spine) named.insert(port.leaf);
        if (!port.to_spine) node_port_surplus[port.cage] += port.aliased ? 1 : -1;
    }
    const std::set<std::string> shared = shared_neighbours(ports, leaves);
    const auto may_be_uplink = [&](const LivePort& port) {
        return !port.aliased && node_port_surplus[port.cage] < 0;
    };
    for (const LivePort& port : ports) {
        if (may_be_uplink(port) && port.traffic[in] + port.traffic[out] >= min_judged)
            with_busy_uplink.insert(port.leaf);
    }
    const bool by_sharing = !shared.empty() && named.empty() && 2 * with_busy_uplink.size() <= leaves;
    for (LivePort& port : ports) {
        if (!named.contains(port.leaf))
            port.to_spine = by_sharing ? shared.contains(port.neighbour) : may_be_uplink(port);
    }
}

/// `seconds` is for the leaves that do not say; 0 leaves traffic in GB.
std::vector<LivePort> live_ports(const std::map<std::string, Leaf>& leaves, const Options& options,
                                 double seconds) {
    std::vector<LivePort> ports;
    for (const auto& [leaf_name, leaf] : leaves) {
        const double span = options.seconds == 0 && leaf.seconds() > 0 ? leaf.seconds() : seconds;
        for (const auto& [name, port] : leaf.ports) {
            LivePort live{leaf_name, port.alias.empty() ? name : neighbour_in(port.alias), name,
                          !port.alias.empty()};
            if (matches("*[0-9]s+([0-9])", name)) live.cage.erase(name.find_last_of("sS"));
            for (const Direction way : {in, out}) {
                const double bits = port.rate_samples > 0 ? 8 * port.summed_rates[way] / port.rate_samples
                                                          : port.bytes[way].total * (span > 0 ? 8 / span : 1);
                live.traffic[way] = bits / 1e9;
                live.drops[way] = port.drops[way].total;
            }
            // An empty socket must not pass for an idle uplink.
            const bool used =
                live.traffic[in] + live.traffic[out] > 0 || port.up.value_or(!port.alias.empty());
            const bool to_leaf = leaves.contains(live.neighbour) ||
                                 (matches("*leaf*-swp*", port.alias) && !matches("*spine*", port.alias));
            if (!used || !is_front_port(name) || (to_leaf && options.spines.empty())) continue;
            live.to_spine = options.spines.empty()
                                ? matches("@(*spine*|*-swp*)", port.alias)
                                : matches(options.spines, live.neighbour) || matches(options.spines, name);
            ports.push_back(live);
        }
    }
    if (options.spines.empty()) find_unnamed_spines(ports, leaves.size());
    return ports;
}

std::optional<Spread> spread_of(const std::string& leaf, bool upward,
                                const std::vector<const LivePort*>& ports, int flows) {
    Spread spread{.leaf = leaf, .upward = upward};
    double total = 0, max_traffic = 0, widest_flow = 0;
    int node_ports = 0;
    for (const LivePort* port : ports) {
        const double traffic = port->traffic[upward == port->to_spine ? out : in];
        ++(port->to_spine ? spread.uplinks : node_ports);
        if (!port->to_spine) {
            widest_flow = std::max(widest_flow, traffic);
            continue;
        }
        total += traffic;
        if (traffic > max_traffic) spread.busiest = port->neighbour;
        max_traffic = std::max(max_traffic, traffic);
    }
    if (spread.uplinks < 2 || total < min_judged) return std::nullopt;
    // No flow is larger than what one node's port carried. Assuming the fewest makes no spread seem too
    // unlikely.
    const double fewest = widest_flow > 0 ? std::ceil(total / widest_flow - 0.1) : 1;
    spread.flows =
        flows > 0 ? flows : static_cast<int>(std::clamp<double>(fewest, 1, std::max(node_ports, 1)));
    spread.share = max_traffic / total;
    spread.chance = chance_of_share(spread.share, spread.flows, spread.uplinks);
    return spread;
}

/// Fisher's method: the chance that so many independent chances have so small a product.
double joint_chance(const std::vector<double>& chances) {
    double neg_log_product = 0, joint = 0;
    for (const double chance : chances)
        neg_log_product -= std::log(std::max(chance, 1e-300));
    if (neg_log_product <= 0) return 1;
    for (double term = 0; term < static_cast<double>(chances.size()); ++term)
        joint += std::exp(term * std::log(neg_log_product) - neg_log_product - std::lgamma(term + 1));
    return std::clamp(joint, 1e-300, 1.0);
}

void judge_spreads(Traffic& traffic, bool upward) {
    std::vector<double> chances;
    std::vector<std::string> leaves, texts;
    for (const Spread& spread : traffic.spreads) {
        if (spread.upward != upward) continue;
        chances.push_back(spread.chance);
        if (spread.chance > 0.25 && (spread.share < 0.9 || spread.uplinks < 4)) continue;
        leaves.push_back(spread.leaf);
        texts.push_back(fmt::format("{:.0f}% of the traffic {} {} crosses {} (1 of {} uplinks)",
                                    100 * spread.share, upward ? "from" : "toward", spread.leaf,
                                    spread.busiest, spread.uplinks));
    }
    if (leaves.empty()) return;
    // Either all leaves together or the worst alone, so each of the two tests gets half.
    const double chance =
        2 * std::min(joint_chance(chances), std::ranges::min(chances) * static_cast<double>(chances.size()));
    if (chance < significance_level) {
        traffic.findings.push_back(
            {.severity = Severity::error,
             .summary = fmt::format("{}; under fair hashing the chance is at most {:.1g}",
                                    list_text(texts, 3), chance),
             .next = "check that the switches hash on UDP and TCP ports, each with its own seed; "
                     "NCCL_IB_QPS_PER_CONNECTION=4 makes more flows. If those are not the uplinks, name them "
                     "with "
                     "--spines",
             .cause = "ecmp-imbalance",
             .hosts = leaves,
             .proved = false});
    } else if (std::ranges::any_of(traffic.spreads, [&](auto& each) {
                   return each.upward == upward && each.share >= 0.9 && each.uplinks >= 4;
               })) {
        traffic.findings.push_back(
            {.severity = Severity::warning,
             .summary = list_text(texts, 3) + "; the flows may be too few to spread",
             .next = "give --flows if you know their number, or measure under `nccl-diag sweep --all-to-all`",
             .cause = "few-flows",
             .hosts = leaves,
             .proved = false});
    }
}

void judge_drops(Traffic& traffic, int min_drops) {
    std::vector<Link> dropping = traffic.links;
    std::erase_if(dropping, [&](const Link& link) { return link.drops < min_drops; });
    if (dropping.empty()) return;
    std::ranges::stable_sort(dropping, std::greater(), &Link::drops);
    std::vector<std::string> texts;
    std::set<std::string> leaves;
    for (const Link& link : dropping) {
        texts.push_back(fmt::format("{:.0f} from {} to {}", link.drops, link.from(), link.to()));
        leaves.insert(link.leaf);
    }
    traffic.findings.push_back(
        {.severity = Severity::error,
         .summary = fmt::format("packets were dropped on {}: {}", count_text(texts.size(), "link"),
                                list_text(texts, 3)),
         .next =
             "drops on the busiest links are congestion: check the spread, PFC and ECN; on a quiet one, the "
             "cable",
         .cause = "packet-drops",
         .hosts = {leaves.begin(), leaves.end()}});
}

}  // namespace

Traffic analyse(const std::map<std::string, Leaf>& leaves, const Options& options) {
    Traffic traffic;
    double seconds = options.seconds;
    for (const auto& [name, leaf] : leaves) {
        require_enough(name, leaf, options);
        if (seconds == 0) seconds = leaf.seconds();
        traffic.leaves.push_back(name);
        traffic.timed |= seconds > 0 || std::ranges::any_of(leaf.ports, [](auto& port) {
                             return port.second.rate_samples > 0;
                         });
    }
    const std::vector<LivePort> ports = live_ports(leaves, options, seconds);
    std::map<std::string, std::vector<const LivePort*>> by_leaf;
    std::map<std::tuple<bool, std::string, std::string>, Link> links;
    std::set<std::string> nodes, spines;
    double busiest = 0;
    for (const LivePort& port : ports) {
        by_leaf[port.leaf].push_back(&port);
        (port.to_spine ? spines : nodes).insert(port.neighbour);
        for (const bool upward : {true, false}) {
            const Link idle{port.leaf, port.neighbour, port.to_spine, upward};
            Link& link = links.try_emplace({!upward, port.leaf, port.neighbour}, idle).first->second;
            const Direction way = upward == port.to_spine ? out : in;
            link.traffic += port.traffic[way];
            link.drops += port.drops[way];
            busiest = std::max(busiest, link.traffic);
        }
    }
    traffic.nodes.assign(nodes.begin(), nodes.end());
    traffic.spines.assign(spines.begin(), spines.end());
    // So that 2 comes before 10.
    std::ranges::stable_sort(traffic.spines, {}, [](const std::string& name) { return name.size(); });
    for (const auto& [key, link] : links) {
        if (100 * link.traffic > options.threshold_percent * busiest || link.drops >= options.min_drops)
            traffic.links.push_back(link);
    }
    for (const bool upward : {false, true}) {
        for (const auto& [leaf, own] : by_leaf) {
            if (const auto spread = spread_of(leaf, upward, own, options.flows))
                traffic.spreads.push_back(*spread);
        }
        judge_spreads(traffic, upward);
    }
    judge_drops(traffic, options.min_drops);
    if (traffic.spreads.empty()) {
        traffic.findings.push_back(
            {.severity = Severity::warning,
             .summary = "the spread was not judged: no leaf has traffic and two uplinks",
             .next = "collect while a job runs across leaves, or name the uplinks with --spines",
             .cause = "unknown"});
    }
    for (const auto& [name, leaf] : leaves) {
        if (std::ranges::any_of(leaf.ports, [](auto& port) { return port.second.drops[in].readings > 1; }))
            continue;
        traffic.findings.push_back({.severity = Severity::warning,
                                    .summary = "drops on " + name + " were not checked",
                                    .next = "add two readings of `ip -s link` or `ifconfig`",
                                    .cause = "unknown"});
    }
    return traffic;
}

}  // namespace nccl_diag::fabric
