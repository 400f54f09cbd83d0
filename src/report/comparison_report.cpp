#include "report/comparison_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "report/json.h"
#include "report/json_text.h"
#include "report/screen.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_changes_shown = 12;
constexpr std::size_t max_value_length = 160;
constexpr std::size_t max_pair_length = 70;
constexpr std::size_t context_kept = 30;

std::string run_lines(const char* label, const RunOutline& run) {
    return fmt::format("  {:<5}{}: {}  [{}]\n       {}\n", label, end_of(run.name, max_pair_length),
                       start_of(run.verdict.summary, max_value_length), id_of(run.verdict.cause),
                       start_of(run.progress, max_value_length));
}

/// A long value, from shortly before the place where it differs from `other`.
std::string telling_part(const std::string& value, const std::string& other) {
    const std::size_t same = std::ranges::mismatch(value, other).in1 - value.begin();
    const bool long_pair = std::max(value.size(), other.size()) > max_value_length;
    const std::size_t from = long_pair && same > context_kept ? same - context_kept : 0;
    return start_of(end_of(value, value.size() - from), max_value_length);
}

std::string change_lines(const Change& change) {
    const std::string name =
        change.name == id_of(change.aspect) ? "" : start_of(change.name, max_pair_length) + ": ";
    const std::string good = telling_part(change.good, change.bad);
    const std::string bad = telling_part(change.bad, change.good);
    const std::string line = fmt::format("    {:<12}{}{}", id_of(change.aspect), name, good);
    if (good.size() + bad.size() <= max_pair_length) return fmt::format("{} -> {}\n", line, bad);
    return fmt::format("{}\n{:>{}} {}\n", line, "->", 15 + name.size(), bad);
}

template <class Id>
std::vector<std::string> ids_of(const std::vector<Id>& all) {
    std::vector<std::string> ids;
    ids.reserve(all.size());
    for (const Id one : all) {
        ids.emplace_back(id_of(one));
    }
    return ids;
}

ReportJson run_json(const RunOutline& run) {
    return {{"name", run.name}, {"progress", run.progress}, {"verdict", verdict_json(run.verdict)}};
}

}  // namespace

std::string text_comparison(const Comparison& comparison) {
    std::string text = fmt::format("nccl-diag: the runs part {}\n", comparison.divergence) +
                       run_lines("GOOD", comparison.good) + run_lines("BAD", comparison.bad) + '\n';
    if (!comparison.changes.empty()) text += "  Changed:\n";
    // Settings come in dozens, and must not push out the rest.
    std::size_t settings = 0;
    for (const Change& change : comparison.changes) {
        if (change.aspect != Aspect::settings || ++settings <= max_changes_shown)
            text += change_lines(change);
    }
    if (settings > max_changes_shown)
        text += fmt::format("    and {}, which --json lists\n",
                            count_text(settings - max_changes_shown, "more setting"));
    if (!comparison.unchanged.empty())
        text += fmt::format("  Unchanged: {}\n", fmt::join(ids_of(comparison.unchanged), ", "));
    if (!comparison.not_compared.empty())
        text +=
            printable(fmt::format("  Not recorded for both: {}", fmt::join(comparison.not_compared, ", "))) +
            '\n';
    text += "\n  " + printable(comparison.conclusion) + '\n';
    for (const std::string& step : comparison.next) {
        text += "  Next: " + printable(step) + '\n';
    }
    return text;
}

std::string json_comparison(const Comparison& comparison) {
    const auto id_or_null = [](std::optional<Suspect> suspect) {
        return suspect ? ReportJson(id_of(*suspect)) : ReportJson();
    };
    ReportJson changes = ReportJson::array();
    for (const Change& change : comparison.changes) {
        changes.push_back({{"aspect", id_of(change.aspect)},
                           {"name", change.name},
                           {"good", change.good},
                           {"bad", change.bad},
                           {"suspect", id_or_null(change.suspect)}});
    }
    const bool alone = comparison.suspects.size() == 1;
    return json_text(
        {{"schema", report_schema},
         {"good", run_json(comparison.good)},
         {"bad", run_json(comparison.bad)},
         {"stage", comparison.stage},
         {"parting", comparison.divergence},
         {"changes", std::move(changes)},
         {"unchanged", ids_of(comparison.unchanged)},
         {"not_compared", comparison.not_compared},
         {"suspects", ids_of(comparison.suspects)},
         {"blamed", id_or_null(alone ? std::optional(comparison.suspects.front()) : std::nullopt)},
         {"conclusion", comparison.conclusion},
         {"next", comparison.next}});
}

}  // namespace nccl_diag
