#include "shown.h"

#include <algorithm>

#include "compare/compare.h"
#include "diagnose/diagnose.h"
#include "diagnose/policy.h"
#include "report/comparison_report.h"
#include "report/html.h"
#include "report/json.h"
#include "report/overview.h"
#include "report/redact.h"
#include "report/text.h"
#include "report/wording.h"
#include "sample_steps.h"
#include "slurm/hostlist.h"

namespace nccl_diag::fuzz {
namespace {

constexpr std::size_t most_tasks_shown = 200;

void expect_harmless(std::string_view text) {
    expect(std::ranges::none_of(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }),
           "no text of the job's can steer a terminal");
}

/// A verdict may quote what an agent has found.
bool has_wordless_finding(const Evidence& evidence) {
    const auto any_in = [](const std::vector<Finding>& findings) {
        return std::ranges::any_of(findings, &std::string::empty, &Finding::summary);
    };
    return std::ranges::any_of(evidence.tasks, [&](const Task& task) {
        return task.setup && (any_in(task.setup->findings) ||
                              std::ranges::any_of(task.setup->processes, any_in, &ProcessSetup::findings));
    });
}

void show_text(const Evidence& evidence, const Diagnosis& diagnosis) {
    const std::string text = text_report(evidence, diagnosis);
    expect(std::ranges::count(text, '\n') <= 40, "a report fits a screen");
    expect_harmless(text);
    for (const Verdict& finding : diagnosis.findings) {
        expect_harmless(text_note(evidence, finding));
    }
}

void show_redacted(Evidence evidence, Diagnosis diagnosis) {
    Pseudonyms names;
    learn_names(evidence, diagnosis, names);
    redact(evidence, diagnosis, names);
    show_text(evidence, diagnosis);
}

void show_comparison(Evidence evidence, Diagnosis diagnosis) {
    static const Evidence usual = sample_steps().front();
    static const Run good{"good", usual, diagnose(usual)};
    const Comparison comparison =
        compare_runs(good, {"bad", std::move(evidence), std::move(diagnosis)}, compress_hostlist);
    expect_harmless(text_comparison(comparison));
    json_comparison(comparison);
}

}  // namespace

Input diagnose_and_show(Evidence evidence, std::size_t turn) {
    if (evidence.tasks.size() > most_tasks_shown) return Input::too_large;
    Diagnosis diagnosis = diagnose(evidence);
    expect(!text_of(diagnosis.verdict).summary.empty() || has_wordless_finding(evidence),
           "a verdict has words");
    expect(evidence.thresholds.may_end || !Policy().decide(evidence, diagnosis).end, "watch ends nothing");
    show_text(evidence, diagnosis);
    if (turn % 4 == 0) {
        json_status(evidence, diagnosis, rank_status(evidence));
    } else if (turn % 4 == 1) {
        html_report(evidence, diagnosis, overview_of(evidence, diagnosis));
    } else if (turn % 4 == 2) {
        show_redacted(std::move(evidence), std::move(diagnosis));
    } else {
        show_comparison(std::move(evidence), std::move(diagnosis));
    }
    return Input::keep;
}

}  // namespace nccl_diag::fuzz
