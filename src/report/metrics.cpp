#include "report/metrics.h"

#include <fmt/core.h>

#include "util/strings.h"

namespace nccl_diag {
namespace {

/// One bad label would make node_exporter drop the whole file.
std::string label(std::string_view name, const std::string& value) {
    return fmt::format(",{}=\"{}\"", name, backslash_escaped(printable(value), "\\\""));
}

}  // namespace

std::string metrics_text(const JobSummary& summary, std::time_t now) {
    const std::string job = label("slurm_job_id", std::string(until(summary.step, "."))).substr(1) +
                            label("slurm_step_id", std::string(after(summary.step, "."))) +
                            label("nranks", std::to_string(summary.ranks));
    std::string text;
    std::string_view metric;
    const auto begin = [&](std::string_view name, std::string_view help) {
        metric = name;
        text += fmt::format("# HELP nccl_diag_{0} {1}\n# TYPE nccl_diag_{0} {2}\n", name, help,
                            name.ends_with("_total") ? "counter" : "gauge");
    };
    const auto add = [&](double value, const std::string& labels = {}) {
        text += fmt::format("nccl_diag_{}{{{}{}}} {:.10g}\n", metric, job, labels, value);
    };
    begin("updated_timestamp_seconds", "When this file was written.");
    add(static_cast<double>(now));
    begin("cause", "1 for the cause of the present verdict or finding.");
    add(1, label("cause", summary.cause));
    begin("stall_seconds", "For how long ranks have been waiting without progress.");
    add(summary.stalled_for);
    if (!summary.blamed.empty()) begin("culprit", "1 for each node that is blamed.");
    for (const std::string& node : summary.blamed) {
        add(1, label("cause", summary.cause) + label("node", node));
    }
    if (summary.steps == 0) return text;
    begin("steps_total", "Training steps so far.");
    add(static_cast<double>(summary.steps));
    begin("step_seconds", "The median time of the last few training steps.");
    add(summary.step_seconds);
    begin("slowdown_ratio", "By what share of their earlier time the steps are slower.");
    add(summary.slower_by);
    if (!summary.lags.empty())
        begin("lag_seconds", "How much later than a usual rank the node's last rank arrives in a step.");
    for (const NodeLag& node : summary.lags) {
        add(node.lag, label("node", node.node));
    }
    return text;
}

}  // namespace nccl_diag
