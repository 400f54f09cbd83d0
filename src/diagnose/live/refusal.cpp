#include "diagnose/live/refusal.h"

#include <algorithm>
#include <set>

#include "diagnose/setups.h"

namespace nccl_diag {
namespace {

/// How long the other tasks get to say whether they are refused too.
constexpr Seconds wait_for_others = 1;
constexpr std::size_t max_errors_shown = 5;

}  // namespace

bool was_refused(const Task& task) {
    return task.setup && task.setup->refused;
}

std::optional<Verdict> refusal(const Evidence& evidence) {
    const auto first = std::ranges::find_if(evidence.tasks, was_refused);
    if (first == evidence.tasks.end()) return std::nullopt;
    const bool all_heard =
        std::ranges::all_of(evidence.tasks, [](const Task& task) { return task.setup.has_value(); });
    if (!all_heard && !evidence.over && evidence.now - first->heard_at < wait_for_others)
        return Verdict{.reason = Reason::checks_pending};

    Verdict verdict{.reason = Reason::refused};
    std::set<std::string> variables;
    const bool all = std::ranges::all_of(evidence.tasks,
                                         [](const Task& task) { return !task.setup || was_refused(task); });
    for (const Task& task : evidence.tasks) {
        if (!task.setup || !task.setup->refused) continue;
        if (!all) verdict.subject.who.push_back({.host = RankProcess{.task = &task}.host()});
        for (const Finding& error : task.setup->findings) {
            if (error.severity != Severity::error || variables.size() == max_errors_shown ||
                !variables.insert(error.variable).second)
                continue;
            if (variables.size() == 1) {
                set_cause(verdict, cause_with_id(error.cause));
                verdict.subject.value = error.summary;
            } else {
                verdict.details.push_back(
                    {Detail::also, {.value = error.summary, .summary = Reason::as_reported}});
            }
            std::ranges::move(advice_on(error), std::back_inserter(verdict.next));
        }
    }
    verdict.culprits = culprits_of(verdict.subject.who);
    return verdict;
}

}  // namespace nccl_diag
