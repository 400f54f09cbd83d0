#include <fmt/core.h>

#include <cmath>
#include <set>

#include "report/commands/findings.h"
#include "report/commands/output.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using fabric::Link, fabric::Spread, fabric::Traffic;

constexpr std::size_t max_link_rows = 40;

std::string link_label(const Link& link, const Traffic& traffic) {
    return fmt::format("{:.3g} {}", link.traffic, traffic.unit()) +
           (link.drops > 0 ? fmt::format(", {:.0f} drops", link.drops) : "");
}

using Point = std::pair<double, double>;

/// The first place along a link that no other label is near.
Point label_place(Point from, Point to, std::set<Point>& taken) {
    constexpr double width = 48, height = 24;
    Point place;
    for (const double part : {0.25, 0.45, 0.65, 0.85}) {
        place = {std::lerp(from.first, to.first, part), std::lerp(from.second, to.second, part)};
        const auto near = [&](Point other) { return std::abs(other.second - place.second) < height; };
        if (std::none_of(taken.lower_bound({place.first - width, 0}),
                         taken.lower_bound({place.first + width, 0}), near))
            break;
    }
    taken.insert(place);
    return place;
}

/// Spines above, leaves in the middle, and below them their nodes.
std::string graph_of(const Traffic& traffic, bool upward) {
    std::vector<std::string> nodes;
    std::set<std::string> seen;
    double busiest = 1e-9;
    for (const Link& link : traffic.links) {
        busiest = std::max(busiest, link.traffic);
        if (!link.to_spine && seen.insert(link.neighbour).second) nodes.push_back(link.neighbour);
    }
    const double width = 72.0 * static_cast<double>(std::max({nodes.size(), traffic.spines.size(),
                                                              traffic.leaves.size(), std::size_t{8}}));
    std::array<std::map<std::string, double>, 3> places;
    const std::array<const std::vector<std::string>*, 3> tiers{&traffic.spines, &traffic.leaves, &nodes};
    std::string boxes, lines, labels;
    std::set<Point> taken;
    for (int tier = 0; tier < 3; ++tier) {
        for (const std::string& name : *tiers[tier]) {
            const double x = width * (static_cast<double>(places[tier].size()) + 0.5) /
                             static_cast<double>(tiers[tier]->size());
            places[tier][name] = x;
            boxes += fmt::format(R"(<rect x="{:.0f}" y="{}" width="66" height="22" rx="4" fill="#e8edf3"/>)"
                                 R"(<text x="{:.0f}" y="{}" text-anchor="middle">{}</text>)"
                                 "\n",
                                 x - 33, 170 * tier, x, 170 * tier + 15, html_escaped(name));
        }
    }
    for (const Link& link : traffic.links) {
        if (link.upward != upward) continue;
        const double leaf_x = places[1][link.leaf], far_x = places[link.to_spine ? 0 : 2][link.neighbour];
        const int leaf_y = link.to_spine ? 170 : 192, far_y = link.to_spine ? 22 : 340;
        lines += fmt::format(
            R"(<path d="M{:.0f} {}L{:.0f} {}" stroke="{}" stroke-width="{:.1f}" opacity=".7"><title>{}</title></path>)"
            "\n",
            leaf_x, leaf_y, far_x, far_y, link.drops > 0 ? "#b3261e" : "#2f6fa8",
            1 + 7 * link.traffic / busiest,
            html_escaped(link.from() + " to " + link.to() + ": " + link_label(link, traffic)));
        // Labels on a full mesh would hide it.
        if (link.to_spine && link.drops == 0 && link.traffic < busiest / 3) continue;
        const auto [x, y] = label_place({far_x, far_y}, {leaf_x, leaf_y}, taken);
        labels += fmt::format(
            R"(<text x="{0:.0f}" y="{1:.0f}" text-anchor="middle" stroke="#fff" stroke-width="3" paint-order="stroke">)"
            R"({2:.3g}<tspan x="{0:.0f}" dy="12" fill="#b3261e">{3}</tspan></text>)"
            "\n",
            x, y, link.traffic, link.drops > 0 ? fmt::format("{:.0f}", link.drops) : "");
    }
    return fmt::format(
        R"(<h2>{0}</h2><svg width="{1:.0f}" viewBox="0 0 {1:.0f} 364" role="img" aria-label="{0}">{2}{3}{4}</svg>)"
        "\n",
        upward ? "Up: nodes to leaves to spines" : "Down: spines to leaves to nodes", width, lines, boxes,
        labels);
}

}  // namespace

std::string traffic_text(const Traffic& traffic) {
    std::string text = fmt::format("{} under {} {}, and {}\n", count_text(traffic.nodes.size(), "node"),
                                   traffic.leaves.size(), traffic.leaves.size() == 1 ? "leaf" : "leaves",
                                   count_text(traffic.spines.size(), "spine"));
    std::vector<Link> links = traffic.links;
    std::ranges::stable_sort(links, std::greater(),
                             [](const Link& link) { return std::pair(link.drops, link.traffic); });
    TableRows rows{{"Way", "From", "To", traffic.unit(), "Drops"}};
    for (const Link& link : links) {
        if (rows.size() > max_link_rows) break;
        rows.push_back({link.upward ? "up" : "down", link.from(), link.to(),
                        fmt::format("{:.3g}", link.traffic), fmt::format("{:.0f}", link.drops)});
    }
    if (!links.empty()) text += '\n' + table_text(rows);
    if (links.size() > max_link_rows)
        text += fmt::format("and {} more, in --html and --json\n", links.size() - max_link_rows);
    rows = {{"Way", "Leaf", "Uplinks", "Busiest", "Its share", "Flows", "Chance if fair"}};
    for (const Spread& spread : traffic.spreads) {
        rows.push_back({spread.upward ? "up" : "down", spread.leaf, std::to_string(spread.uplinks),
                        spread.busiest, fmt::format("{:.0f}%", 100 * spread.share),
                        std::to_string(spread.flows), fmt::format("{:.2g}", spread.chance)});
    }
    if (!traffic.spreads.empty()) text += '\n' + table_text(rows);
    return text + health_findings_text(traffic.findings);
}

std::string traffic_json(const Traffic& traffic) {
    OrderedJson links = OrderedJson::array(), spreads = links;
    for (const Link& link : traffic.links) {
        links.push_back({{"way", link.upward ? "up" : "down"},
                         {"from", link.from()},
                         {"to", link.to()},
                         {"traffic", link.traffic},
                         {"drops", link.drops}});
    }
    for (const Spread& spread : traffic.spreads) {
        spreads.push_back({{"way", spread.upward ? "up" : "down"},
                           {"leaf", spread.leaf},
                           {"uplinks", spread.uplinks},
                           {"busiest", spread.busiest},
                           {"share", spread.share},
                           {"flows", spread.flows},
                           {"chance", spread.chance}});
    }
    return health_json(traffic.findings, {{"unit", traffic.unit()},
                                          {"nodes", traffic.nodes},
                                          {"leaves", traffic.leaves},
                                          {"spines", traffic.spines},
                                          {"links", links},
                                          {"spreads", spreads}});
}

std::string traffic_page(const Traffic& traffic) {
    std::string body;
    for (const Finding& finding : traffic.findings)
        body +=
            fmt::format("<p><b>{}</b> {}</p>\n", html_escaped(finding.cause), html_escaped(finding.summary));
    body +=
        fmt::format("<p>Width and black figures: traffic in {}. Red: dropped packets.</p>\n", traffic.unit());
    return plain_page("Traffic in the fabric", body + graph_of(traffic, true) + graph_of(traffic, false));
}

}  // namespace nccl_diag
