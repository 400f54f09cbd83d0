#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/slow/step_recorder.h"
#include "env/finding.h"
#include "evidence/names.h"
#include "evidence/roster.h"
#include "report/overview.h"
#include "report/screen.h"
#include "report/stack_groups.h"
#include "report/wording.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

// The evidence gets the rows that the other parts leave.
constexpr std::size_t report_rows = 40;
constexpr std::size_t headline_rows = 3;
constexpr std::size_t min_detail_rows = 10;
constexpr std::size_t stage_rows = 1;
constexpr std::size_t stack_rows = 7;
constexpr std::size_t problem_rows = 3;
constexpr std::size_t finding_rows = 4;
constexpr std::size_t next_rows = 8;

constexpr std::size_t min_room_for_path = 40;

/// The cause's id survives the cut.
std::string with_cause(const std::string& text, Cause cause, std::size_t columns) {
    const std::string id = fmt::format("  [{}]", id_of(cause));
    return start_of(text, columns - id.size()) + id;
}

std::string headline(const Evidence& evidence, const VerdictText& verdict) {
    const char* state = verdict.cause == Cause::healthy           ? " is healthy"
                        : verdict.stall_class == StallClass::none ? ""
                        : verdict.stall_class <= StallClass::idle ? " is waiting"
                                                                  : " is stuck";
    // A log may show only the job's number.
    const char* noun = evidence.step.find_first_not_of("0123456789") == std::string::npos ? "job" : "step";
    const std::string subject =
        evidence.step.empty() ? "" : fmt::format("{} {}{}: ", noun, evidence.step, state);
    return with_cause("nccl-diag: " + subject + verdict.summary, verdict.cause,
                      headline_rows * screen_columns) +
           '\n';
}

bool is_present_slowness(const Verdict& finding) {
    return finding.cost && finding.when == Verdict::When::now;
}

Strings each_after(const std::string& label, const Strings& lines) {
    return transformed(lines, [&](const std::string& line) { return label + line; });
}

/// Empty once every rank's log is through init.
std::string init_stages(const Evidence& evidence) {
    std::map<InitStage, std::vector<int>, std::greater<>> ranks_at;
    for (const RankProcess& proc : roster_of(evidence)) {
        if (proc.role == Role::rank && proc.rank) ranks_at[proc.process->log.stage].push_back(*proc.rank);
    }
    const auto says_nothing = [](const auto& entry) {
        return entry.first == InitStage::none || entry.first == InitStage::complete;
    };
    if (std::ranges::all_of(ranks_at, says_nothing)) return {};
    std::string text;
    for (const auto& [stage, ranks] : ranks_at) {
        text += fmt::format("{}[{}] {}", text.empty() ? "" : "; ", ranges_text(ranks, 4),
                            stage == InitStage::none ? "nothing logged" : stage_text(stage));
    }
    // Those that came least far say most, and stand last.
    constexpr std::string_view label = "  Init reached: ";
    return fmt::format("{}{}\n", label, end_of(text, stage_rows * screen_columns - label.size()));
}

/// The largest groups, the culprits and the outliers say most.
std::set<std::size_t> groups_to_show(const std::vector<StackGroup>& groups, std::size_t most,
                                     const std::vector<Culprit>& culprits) {
    std::set<int> named;
    for (const Culprit& culprit : culprits) {
        if (culprit.rank) named.insert(*culprit.rank);
    }
    const auto is_named = [&](int rank) { return named.contains(rank); };
    std::set<std::size_t> shown;
    for (std::size_t i = 0; i < std::min(most / 3, groups.size()); ++i) {
        shown.insert(i);
    }
    for (const bool any : {false, true}) {
        for (std::size_t i = groups.size(); shown.size() < most && i-- > 0;) {
            if (any || std::ranges::any_of(groups[i].ranks, is_named)) shown.insert(i);
        }
    }
    return shown;
}

std::string other_findings(const std::vector<Verdict>& findings) {
    const std::size_t rows_each =
        std::max<std::size_t>(1, finding_rows / std::max<std::size_t>(1, findings.size()));
    const Strings lines = transformed(findings, [&](const Verdict& finding) {
        return with_cause("Also: " + text_of(finding).summary, finding.cause, rows_each * screen_columns - 2);
    });
    return fitted(lines, finding_rows);
}

std::string closing_line(const TextOptions& options) {
    std::string line;
    if (options.ending_in) {
        line = *options.ending_in > 0
                   ? fmt::format("Ending the step in {} unless it moves. ", duration_text(*options.ending_in))
                   : "Ending the step. ";
    }
    if (!options.report_path.empty()) line += "Report: " + options.report_path;
    if (line.ends_with(' ')) line.pop_back();
    return line.empty() ? "" : "  " + printable(line) + '\n';
}

}  // namespace

std::string text_stacks(const Evidence& evidence, std::size_t rows, const std::vector<Culprit>& culprits) {
    const std::vector<StackGroup> groups = stack_groups(evidence);
    const auto shown = groups_to_show(groups, groups.size() <= rows ? rows : rows - 1, culprits);
    const auto ranks_of = [&](std::size_t i) {
        return groups[i].ranks.empty() ? "" : '[' + ranges_text(groups[i].ranks, 3) + ']';
    };
    std::size_t width = 0;
    for (const std::size_t i : shown) {
        width = std::max(width, ranks_of(i).size());
    }
    std::string text;
    for (const std::size_t i : shown) {
        const std::string who =
            fmt::format("  {:>{}} {:<5} {:<{}}  ", groups[i].size, std::to_string(groups.front().size).size(),
                        groups[i].size == 1 ? "rank" : "ranks", ranks_of(i), width);
        const std::size_t columns =
            std::max(rows / shown.size() * screen_columns, who.size() + min_room_for_path);
        text += who + end_of(groups[i].path, columns - who.size()) + '\n';
    }
    if (shown.size() < groups.size())
        text += fmt::format("  ... and {} more places\n", groups.size() - shown.size());
    return text +
           fitted(each_after("Stacks are missing or incomplete: ", stack_problems(evidence)), problem_rows);
}

std::string text_report(const Evidence& evidence, const Diagnosis& diagnosis, const TextOptions& options) {
    VerdictText verdict = text_of(diagnosis.verdict);
    std::string text;
    const bool waits =
        verdict.cause != Cause::healthy ||
        std::ranges::count(diagnosis.findings, StallClass::working, &Verdict::stall_class) != 0;
    if (waits) {
        text += init_stages(evidence);
        if (const std::string stacks = text_stacks(evidence, stack_rows, verdict.culprits); !stacks.empty())
            text += '\n' + stacks;
        text += '\n';
    }
    // In a healthy job, what slows it down is the news, and gets the rows that a stall would.
    std::vector<Verdict> findings = diagnosis.findings;
    const auto slow = std::ranges::find_if(findings, is_present_slowness);
    if (slow != findings.end() && verdict.cause == Cause::healthy) {
        const VerdictText finding = text_of(*slow);
        text += "  " +
                with_cause("But " + finding.summary, finding.cause, headline_rows * screen_columns - 2) +
                '\n' + fitted(finding.details, min_detail_rows);
        verdict.next = finding.next;
        findings.erase(slow);
    }
    text += other_findings(findings);
    if (const std::optional<Training>& training = evidence.training)
        text += fmt::format("  Training: {}, with a median of {}\n", count_text(training->count, "step"),
                            precise_duration_text(median_step(*training)));
    if (const auto sources = sources_of(evidence); !sources.empty())
        text += "  Sources: " + list_text(sources, sources.size()) + '\n';
    text += fitted(each_after("Next: ", verdict.next), next_rows) + closing_line(options);

    const std::string head = headline(evidence, verdict);
    const std::size_t taken = std::min(rows_of(head + text), report_rows - min_detail_rows);
    return head + fitted(verdict.details, report_rows - taken) + text;
}

std::string text_note(const Evidence& evidence, const Verdict& verdict) {
    const VerdictText finding = text_of(verdict);
    // A cause's id would make a rank at work read like a hang.
    const bool working = finding.stall_class == StallClass::working;
    const bool waits = finding.stall_class != StallClass::none;
    const std::string note = fmt::format("nccl-diag: note on step {}: {}", evidence.step, finding.summary);
    constexpr std::size_t columns = headline_rows * screen_columns;
    std::string text = working ? start_of(note, columns) : with_cause(note, finding.cause, columns);
    text += '\n' + fitted(finding.details, min_detail_rows);
    if (waits) text += text_stacks(evidence, stack_rows, finding.culprits);
    return text + fitted(each_after("Next: ", finding.next), next_rows);
}

std::string text_profile(const Details& profile, const Diagnosis& diagnosis) {
    if (profile.empty()) return {};
    const bool found = std::ranges::any_of(diagnosis.findings, is_present_slowness);
    return "\nProfile:\n" + fitted(text_of({.details = profile}).details, min_detail_rows) +
           (found ? "" : "  no rank, stage or transfer stands out\n");
}

std::vector<std::string> notice_lines(const SetupNotice& notice) {
    return env::lines_of(notice.finding, notice.names_who ? "" : where_text(notice.who));
}

}  // namespace nccl_diag
