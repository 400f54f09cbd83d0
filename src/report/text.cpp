#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "evidence/roster.h"
#include "evidence/wording.h"
#include "report/sources.h"
#include "report/stack_groups.h"

namespace nccl_diag {
namespace {

constexpr std::size_t most_details = 12;
constexpr std::size_t most_stack_groups = 6;
constexpr std::size_t most_other_findings = 4;
constexpr std::size_t most_problems = 2;
constexpr std::size_t longest_line = 400;

std::string indented(std::string_view text) {
    if (text.size() <= longest_line) return "  " + printable(text) + '\n';
    return "  " + printable(text.substr(0, longest_line)) + "...\n";
}

std::string headline(const Evidence& evidence, const Verdict& verdict) {
    const char* state = verdict.cause == Cause::healthy ? " is healthy"
                        : verdict.hold == Hold::none    ? ""
                        : verdict.hold <= Hold::working ? " is waiting"
                                                        : " is stuck";
    const std::string subject = evidence.step.empty() ? "" : fmt::format("step {}{}: ", evidence.step, state);
    return printable(fmt::format("nccl-diag: {}{}  [{}]", subject, verdict.summary, id_of(verdict.cause))) +
           '\n';
}

std::string details_of(const Verdict& verdict) {
    std::string text;
    for (std::size_t i = 0; i < std::min(verdict.details.size(), most_details); ++i) {
        text += indented(verdict.details[i]);
    }
    return text;
}

/// Empty once every rank's log is through init.
std::string init_stages(const Evidence& evidence) {
    std::map<InitStage, std::vector<int>, std::greater<>> ranks_at;
    for (const Seat& seat : roster_of(evidence)) {
        if (seat.role == Role::rank && seat.rank) ranks_at[seat.process->log.stage].push_back(*seat.rank);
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
    return indented("Init reached: " + text);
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

std::string text_stacks(const Evidence& evidence, std::size_t most) {
    const std::vector<StackGroup> groups = stack_groups(evidence);
    // The crowd and the outliers say most.
    const auto shown = [&](std::size_t i) { return i < most / 3 || i + (most - most / 3) >= groups.size(); };
    const auto ranks_of = [](const StackGroup& group) { return '[' + ranges_text(group.ranks, 4) + ']'; };
    std::size_t width = 0;
    for (std::size_t i = 0; i < groups.size(); ++i) {
        if (shown(i)) width = std::max(width, ranks_of(groups[i]).size());
    }
    std::string text;
    for (std::size_t i = 0; i < groups.size(); ++i) {
        if (shown(i)) {
            text += indented(fmt::format(
                "{:>{}} {:<5} {:<{}}  {}", groups[i].size, std::to_string(groups.front().size).size(),
                groups[i].size == 1 ? "rank" : "ranks", ranks_of(groups[i]), width, groups[i].path));
        } else if (i == most / 3) {
            text += indented(fmt::format("... {} more places ...", groups.size() - most));
        }
    }
    const std::vector<std::string> problems = stack_problems(evidence);
    for (std::size_t i = 0; i < std::min(problems.size(), most_problems); ++i) {
        text += indented("Stacks are missing or incomplete: " + problems[i]);
    }
    return text;
}

std::string text_report(const Evidence& evidence, const Diagnosis& diagnosis, const TextOptions& options) {
    const Verdict& verdict = diagnosis.verdict;
    std::string text = headline(evidence, verdict) + details_of(verdict);
    const bool waits = verdict.cause != Cause::healthy ||
                       std::ranges::count(diagnosis.findings, Hold::working, &Verdict::hold) != 0;
    if (waits) {
        text += init_stages(evidence);
        if (const std::string stacks = text_stacks(evidence, most_stack_groups); !stacks.empty())
            text += '\n' + stacks;
        text += '\n';
    }
    for (std::size_t i = 0; i < std::min(diagnosis.findings.size(), most_other_findings); ++i) {
        const Verdict& finding = diagnosis.findings[i];
        text += indented(fmt::format("Also: {}  [{}]", finding.summary, id_of(finding.cause)));
    }
    if (diagnosis.findings.size() > most_other_findings) {
        text += indented(
            fmt::format("... and {} in the JSON report",
                        count_text(diagnosis.findings.size() - most_other_findings, "more finding")));
    }
    if (const auto sources = sources_of(evidence); !sources.empty())
        text += indented("Sources: " + list_text(sources, sources.size()));
    for (const std::string& step : verdict.next) {
        text += indented("Next: " + step);
    }
    return text + closing_line(options);
}

std::string text_note(const Evidence& evidence, const Verdict& finding) {
    // A cause's id would make a rank at work read like a hang.
    const bool working = finding.hold == Hold::working;
    std::string text =
        printable(fmt::format("nccl-diag: note on step {}: {}{}", evidence.step, finding.summary,
                              working ? "" : fmt::format("  [{}]", id_of(finding.cause))));
    text += '\n' + details_of(finding);
    if (working) text += text_stacks(evidence, most_stack_groups);
    for (const std::string& step : finding.next) {
        text += indented("Next: " + step);
    }
    return text;
}

}  // namespace nccl_diag
