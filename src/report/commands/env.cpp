#include "report/commands/output.h"

#include <fmt/core.h>

#include <algorithm>

#include "env/spelling.h"
#include "util/format.h"
#include "util/json.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct PlanRow {
    std::string group;
    std::string name;
    env::Variable variable;
};

std::vector<PlanRow> plan_rows(const EnvAnswer& answer) {
    std::vector<PlanRow> rows;
    for (const auto& [name, variable] : answer.environment) {
        if (variable.source == SetBy::user && !env::is_relevant(name)) continue;
        rows.push_back({std::string(env::group_of(name)), name, variable});
        if (env::is_private(name, variable.value)) rows.back().variable.value = "(hidden)";
    }
    std::ranges::stable_sort(rows, {}, &PlanRow::group);
    for (const auto& [name, variable] : answer.ours)
        rows.push_back({"For watching the step", name, variable});
    return rows;
}

std::string origin_text(const env::Variable& variable) {
    std::string text(env::id_of(variable.source));
    if (!variable.place.empty()) text += ", " + variable.place;
    if (!variable.reason.empty()) text += ": " + variable.reason;
    return variable.computed ? text + "; known only once the script runs" : text;
}

std::string assumptions_text(const env::Job& job) {
    return fmt::format(
        "For {}, on {}\n",
        job.nccl ? "NCCL " + env::to_text(*job.nccl)
                 : "an unknown NCCL, read as " + env::to_text(env::newest_known),
        job.nodes ? count_text(*job.nodes, "node") : "an unknown number of nodes (see --nodes)");
}

std::vector<env::UnreadLines> unread_of(const EnvAnswer& answer) {
    return answer.job.script ? answer.job.script->unread : std::vector<env::UnreadLines>{};
}

std::string unread_place(const env::UnreadLines& lines) {
    const std::string first = fmt::format("{}:{}", lines.file, lines.first);
    return lines.first == lines.last ? first : fmt::format("{}-{}", first, lines.last);
}

std::string unread_text(const EnvAnswer& answer) {
    std::string text;
    for (const env::UnreadLines& lines : unread_of(answer))
        text += fmt::format("not read: {}: {}\n", unread_place(lines), lines.reason);
    if (text.empty()) return text;
    return text +
           "  to check what the tasks really get, put `srun nccl-diag env` where the job starts them\n";
}

std::string env_summary(const EnvAnswer& answer) {
    const auto count = [&](Severity severity) {
        return std::ranges::count(answer.findings, severity, &Finding::severity);
    };
    const auto errors = count(Severity::error), warnings = count(Severity::warning);
    const std::string counts = count_text(errors, "error") + ", " + count_text(warnings, "warning");
    if (const auto unread = unread_of(answer); !unread.empty())
        return fmt::format("{} in what was read; {} not read", counts, count_text(unread.size(), "part"));
    return errors + warnings == 0 ? "Nothing is amiss" : counts;
}

}  // namespace

std::string findings_text(const Findings& findings, Severity min_severity) {
    std::string text;
    for (const Finding& finding : findings) {
        if (finding.severity >= min_severity) text += join(env::lines_of(finding), "\n") + '\n';
    }
    return text;
}

std::string env_text(const EnvAnswer& answer) {
    std::string text = assumptions_text(answer.job);
    if (answer.site_mode)
        text += "By the site's file, a step here that does not ask has the mode " +
                word_of(*answer.site_mode) + '\n';
    std::string group;
    for (const PlanRow& row : plan_rows(answer)) {
        if (std::exchange(group, row.group) != row.group) text += '\n' + row.group + '\n';
        const std::string value = row.variable.computed ? row.variable.value : shell_word(row.variable.value);
        text += fmt::format("  {:<44}  # {}\n", env::shown(row.name + "=" + value),
                            env::shown(origin_text(row.variable)));
    }
    return text + '\n' + findings_text(answer.findings, Severity::note) + unread_text(answer) +
           env_summary(answer) + '\n';
}

std::string env_json(const EnvAnswer& answer) {
    OrderedJson json{{"schema", 1}, {"findings", OrderedJson::array()}, {"plan", OrderedJson::array()}};
    if (answer.job.nccl) json["nccl"] = env::to_text(*answer.job.nccl);
    if (answer.site_mode) json["site_mode"] = word_of(*answer.site_mode);
    if (answer.job.nodes) json["nodes"] = *answer.job.nodes;
    for (const Finding& finding : answer.findings) {
        json["findings"].push_back({{"variable", finding.variable},
                                    {"severity", enum_name(finding.severity)},
                                    {"message", finding.summary},
                                    {"fix", finding.next},
                                    {"place", finding.place}});
    }
    for (const auto& [group, name, variable] : plan_rows(answer)) {
        json["plan"].push_back({{"variable", name},
                                {"value", variable.value},
                                {"group", group},
                                {"set_by", env::id_of(variable.source)},
                                {"place", variable.place},
                                {"reason", variable.reason},
                                {"computed", variable.computed}});
    }
    json["unread"] = OrderedJson::array();
    for (const env::UnreadLines& lines : unread_of(answer)) {
        json["unread"].push_back({{"file", lines.file},
                                  {"first_line", lines.first},
                                  {"last_line", lines.last},
                                  {"reason", lines.reason}});
    }
    return json_text(json);
}

std::string env_export_notes(const EnvAnswer& answer) {
    Findings shown = answer.findings;
    env::drop_notes(shown);
    env::merge(shown, answer.plan.findings);
    return findings_text(shown, Severity::note) + unread_text(answer);
}

}  // namespace nccl_diag
