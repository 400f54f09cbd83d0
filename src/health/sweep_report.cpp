#include "health/sweep_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "health/sweep_findings.h"
#include "present/table.h"
#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

constexpr std::size_t max_good_rows = 32;
constexpr double notable_fall = 0.85;

std::vector<std::string> changes_since(const Document& last, const Document& nodes,
                                       const std::string& method) {
    std::map<std::string, const Document*> before;
    for (const Document& node : last["nodes"].items())
        before[node["name"].text()] = &node;
    std::map<std::string, std::vector<std::string>> changed;
    for (const Document& node : nodes.items()) {
        const std::string &name = node["name"].text(), &now = node["result"].text();
        if (!before.contains(name)) continue;
        const Document& old = *before[name];
        if (old["result"].text() != now)
            changed[fmt::format("was {}, is now {}", old["result"].text(), now)].push_back(name);
        else if (now != "good")
            changed["is still " + now].push_back(name);
        else if (last["method"].text() == method &&
                 node["gb_per_s"].number() < notable_fall * old["gb_per_s"].number())
            changed["is over 15% slower"].push_back(name);
    }
    std::vector<std::string> lines;
    lines.reserve(changed.size());
    for (const auto& [change, names] : changed)
        lines.push_back(compress_hostlist(names) + ' ' + change);
    return lines;
}

Document node_entries(const Sweep& sweep) {
    std::map<std::string, std::string> results;
    for (const HealthFinding& finding : sweep.findings) {
        // One end of a pair with wrong values is most likely sound.
        const bool of_pair = finding.cause == "wrong-values" && !finding.proved;
        for (const std::string& host : finding.hosts) {
            if (finding.error || finding.cause == "untested")
                results.emplace(host, of_pair ? "suspect" : finding.cause);
        }
    }
    for (const int node : sweep.located.undecided)
        results.emplace(sweep.nodes[sweep.paired[node]].node.name, "unknown");
    std::vector<double> best(sweep.nodes.size());
    for (const Trial& trial : sweep.located.trials) {
        for (const int end : {sweep.paired[trial.one], sweep.paired[trial.other]})
            best[end] = std::max(best[end], trial.rate);
    }
    Document nodes = Document::list();
    for (std::size_t index = 0; index < best.size(); ++index) {
        const NodeResult& node = sweep.nodes[index];
        nodes.push(Document::object({{"name", node.node.name},
                                     {"switch", node.node.leaf},
                                     {"result", results.emplace(node.node.name, "good").first->second},
                                     {"gb_per_s", best[index] > 0 ? Document(best[index]) : Document()},
                                     {"counters", node.counters},
                                     {"checks", node.check["checks"]}}));
    }
    return nodes;
}

std::string cell_colour(const Document& pair, double usual) {
    const std::string& result = pair["result"].text();
    if (result == word_for(Outcome::not_started)) return "#eee";
    if (result == word_for(Outcome::wrong)) return "#7b2d8e";
    if (result != word_for(Outcome::passed) && result != word_for(Outcome::slow)) return "#b3261e";
    const double share = usual > 0 ? std::min(1.0, pair["gb_per_s"].number() / usual) : 1;
    return result == word_for(Outcome::slow) ? fmt::format("hsl(35 95% {:.0f}%)", 40 + 35 * share)
                                             : fmt::format("hsl(205 70% {:.0f}%)", 100 - 60 * share * share);
}

}  // namespace

Document sweep_document(const Sweep& sweep, const std::string& method, const Document& last) {
    Document pairs = Document::list();
    for (const Trial& trial : sweep.located.trials) {
        pairs.push(Document::object({{"one", sweep.nodes[sweep.paired[trial.one]].node.name},
                                     {"other", sweep.nodes[sweep.paired[trial.other]].node.name},
                                     {"round", trial.round},
                                     {"result", word_for(trial.outcome)},
                                     {"gb_per_s", trial.rate},
                                     {"note", trial.note}}));
    }
    const std::set<std::string> excluded = excluded_nodes(sweep.findings);
    const Document nodes = node_entries(sweep);
    Document saved = findings_document(sweep.findings);
    saved.add("exclude", compress_hostlist({excluded.begin(), excluded.end()})).add("method", method);
    const std::set<std::string> suspected = suspected_nodes(sweep.findings);
    saved.add("suspects", compress_hostlist({suspected.begin(), suspected.end()}));
    saved.add("rounds", sweep.located.rounds).add("usual_gb_per_s", sweep.located.usual_rate);
    saved.add("changes", last.known() ? Document(changes_since(last, nodes, method)) : Document());
    return saved.add("all_to_all", sweep.all_to_all).add("nodes", nodes).add("pairs", pairs);
}

std::string sweep_text(const Document& saved) {
    const auto& nodes = saved["nodes"].items();
    TableRows rows{{"Node", "Result", "Best GB/s", "Counters that rose"}};
    std::size_t good = 0;
    for (const Document& node : nodes) {
        std::vector<std::string> risen;
        for (const std::string& name : node["counters"].keys())
            risen.push_back(fmt::format("{} +{}", name, node["counters"][name].integer()));
        if (node["result"].text() == "good" && ++good > max_good_rows) continue;
        rows.push_back({node["name"].text(), node["result"].text(),
                        node["gb_per_s"].known() ? fmt::format("{:.3g}", node["gb_per_s"].number()) : "-",
                        list_text(risen)});
    }
    if (good > max_good_rows) rows.push_back({fmt::format("{} more", good - max_good_rows), "good"});
    std::string text =
        table_text(rows) + fmt::format("\n{} of {} good.", good, count_text(nodes.size(), "node"));
    if (saved["rounds"].integer() == 0)
        text += " Too few were sound to try a pair.\n";
    else
        text += fmt::format(" {} in {} ({}); {:.3g} GB/s is usual.\n",
                            count_text(saved["pairs"].items().size(), "pair"),
                            count_text(saved["rounds"].integer(), "round"), printable(saved["method"].text()),
                            saved["usual_gb_per_s"].number());
    if (const Document& load = saved["all_to_all"]; load["result"].text() == word_for(Outcome::passed)) {
        text += fmt::format("All-to-all from {} memory: {:.3g} GB/s into the slowest {}.\n",
                            load["memory"].text(), load["gb_per_s"].number(),
                            load["memory"].text() == "gpu" ? "GPU" : "node");
    }
    if (saved["changes"].known() && saved["changes"].items().empty())
        text += "Nothing has changed since the last sweep.\n";
    for (const Document& change : saved["changes"].items())
        text += "Since the last sweep: " + printable(change.text()) + ".\n";
    return text;
}

std::string sweep_page(const Document& saved) {
    constexpr std::size_t cell = 18, margin = 130;
    std::string body, drawing;
    for (const Document& finding : saved["findings"].items())
        body += fmt::format("<p>{} <b>{}</b>: {}</p>\n", markup_text(finding["severity"].text()),
                            markup_text(finding["cause"].text()), markup_text(finding["summary"].text()));
    if (!saved["exclude"].text().empty())
        body += "<p><code>--exclude=" + markup_text(saved["exclude"].text()) + "</code></p>\n";
    std::map<std::string, std::size_t> places;
    for (const Document& node : saved["nodes"].items()) {
        const std::size_t place = margin + cell * places.size();
        places[node["name"].text()] = place;
        drawing += fmt::format(R"svg(<g fill="{}"><text x="{}" y="{}" text-anchor="end">{}</text>)svg"
                               R"svg(<text transform="translate({} {}) rotate(-90)">{}</text></g>)svg",
                               node["result"].text() == "good" ? "#1c2430" : "#b3261e", margin - 5,
                               place + 13, markup_text(node["name"].text()), place + 13, margin - 5,
                               markup_text(node["name"].text()));
    }
    for (const Document& pair : saved["pairs"].items()) {
        const std::size_t one = places[pair["one"].text()], other = places[pair["other"].text()];
        const std::string title =
            markup_text(fmt::format("{} and {} {}: {:.3g} GB/s {}", pair["one"].text(), pair["other"].text(),
                                    pair["result"].text(), pair["gb_per_s"].number(), pair["note"].text()));
        for (const auto& [x, y] : {std::pair{one, other}, std::pair{other, one}}) {
            drawing +=
                fmt::format(R"(<rect x="{}" y="{}" width="17" height="17" fill="{}"><title>{}</title></rect>)"
                            "\n",
                            x, y, cell_colour(pair, saved["usual_gb_per_s"].number()), title);
        }
    }
    body += fmt::format(
        "<p>Each pair's last result. Blue: passed, darker when faster. Orange: slow. Red: failed or timed "
        "out. "
        "Purple: wrong values. Grey: not tried.</p>\n"
        R"(<svg width="{0}" viewBox="0 0 {0} {0}" role="img" aria-label="Heat map of the pairs">)"
        R"(<rect x="{1}" y="{1}" width="{2}" height="{2}" fill="#eee"/>{3}</svg><pre>)",
        margin + cell * places.size(), margin, cell * places.size(), drawing);
    const std::string text = sweep_text(saved);
    for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1)
        body += markup_text(text.substr(start, end - start)) + '\n';
    return plain_page("Sweep of " + count_text(places.size(), "node"), body + "</pre>\n");
}

}  // namespace nccl_diag::health
