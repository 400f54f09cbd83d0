#include "report/comparison_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "report/finding_json.h"
#include "report/json.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_nodes_shown = 15;

std::string reasons_text(const NodeSummary& node) {
    std::vector<std::pair<std::string, std::size_t>> causes(node.causes.begin(), node.causes.end());
    std::ranges::stable_sort(causes, std::greater(), [](const auto& cause) { return cause.second; });
    Strings reasons =
        transformed(causes, [](auto& cause) { return fmt::format("{} {}", cause.second, cause.first); });
    if (node.unexplained > 1)
        reasons.push_back(fmt::format("ran in {} unexplained stalls", node.unexplained));
    return fmt::format("{}", fmt::join(reasons, ", "));
}

std::string recurring_nodes(const RunSummary& summary) {
    const auto count =
        static_cast<std::size_t>(std::ranges::count(summary.nodes, true, &NodeSummary::recurs));
    if (count == 0) return summary.failed > 1 ? "\n  No node keeps turning up.\n" : "";
    const std::size_t shown = std::min(count, max_nodes_shown);
    std::size_t width = 4;
    for (std::size_t i = 0; i < shown; ++i) {
        width = std::max(width, summary.nodes[i].host.size());
    }
    std::string text = fmt::format(
        "\n  Nodes that keep turning up:\n  {:<{}}  NAMED  HEALTHY  GPU HOURS  CAUSES\n", "NODE", width);
    for (std::size_t i = 0; i < shown; ++i) {
        const NodeSummary& node = summary.nodes[i];
        text += printable(fmt::format("  {:<{}}  {:>5}  {:>7}  {:>9.2f}  {}", node.host, width, node.named,
                                      node.healthy, node.gpu_hours, reasons_text(node))) +
                '\n';
    }
    return text + (count > shown ? fmt::format("  and {} more, which --json lists\n", count - shown) : "");
}

double to_hundredths(double hours) {
    return std::round(hours * 100) / 100;
}

}  // namespace

std::string text_summary(const RunSummary& summary) {
    std::string text = fmt::format(
        "nccl-diag: {}, {} with a finding; {:.2f} GPU hours lost\n\n  {:<20}  {:>6}  {:>9}\n",
        count_text(summary.runs, "run"), summary.failed, summary.gpu_hours, "CAUSE", "RUNS", "GPU HOURS");
    for (const CauseSummary& cause : summary.causes) {
        text +=
            fmt::format("  {:<20}  {:>6}  {:>9.2f}\n", printable(cause.cause), cause.runs, cause.gpu_hours);
    }
    text += recurring_nodes(summary);
    if (!summary.unreadable.empty())
        text += fmt::format("\n  Left out: {} that could not be read.\n",
                            count_text(summary.unreadable.size(), "input"));
    if (!summary.exclude.empty()) {
        const auto few = std::span(summary.exclude).first(std::min(summary.exclude.size(), max_nodes_shown));
        text += '\n' +
                printable(fmt::format("  Next: have these checked, and until then run with --exclude={}",
                                      fmt::join(few, ","))) +
                '\n';
    }
    return text;
}

std::string json_summary(const RunSummary& summary) {
    const auto causes = transformed(summary.causes, [](const CauseSummary& one) -> OrderedJson {
        return {{"cause", one.cause}, {"runs", one.runs}, {"gpu_hours", to_hundredths(one.gpu_hours)}};
    });
    OrderedJson nodes = OrderedJson::array();
    for (const NodeSummary& node : summary.nodes) {
        nodes.push_back({{"host", node.host},
                         {"named", node.named},
                         {"recurs", node.recurs},
                         {"causes", node.causes},
                         {"unexplained", node.unexplained},
                         {"healthy", node.healthy},
                         {"gpu_hours", to_hundredths(node.gpu_hours)}});
    }
    return json_text({{"schema", report_schema},
                      {"runs", summary.runs},
                      {"failed", summary.failed},
                      {"gpu_hours", to_hundredths(summary.gpu_hours)},
                      {"causes", causes},
                      {"nodes", std::move(nodes)},
                      {"exclude", summary.exclude},
                      {"unreadable", summary.unreadable}});
}

}  // namespace nccl_diag
