#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/setups.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

/// How long the other tasks get to say whether they are refused too.
constexpr Seconds wait_for_others = 1;
constexpr std::size_t max_errors_told = 5;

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
        return Verdict{.summary = "some tasks have yet to report on their settings"};

    Verdict verdict{.cause = Cause::bad_env};
    std::set<std::string> variables;
    std::vector<std::string> hosts;
    for (const Task& task : evidence.tasks) {
        if (!task.setup || !task.setup->refused) continue;
        hosts.push_back(task.node.empty() ? task.hostname : task.node);
        for (const env::Finding& error : task.setup->findings) {
            if (error.severity != env::Severity::error || variables.size() == max_errors_told ||
                !variables.insert(error.variable).second)
                continue;
            if (verdict.summary.empty()) {
                verdict.cause = error.cause;
                verdict.summary = error.message;
            } else {
                verdict.details.push_back("also, " + error.message);
            }
            verdict.next.push_back(change_text(error));
        }
    }
    const bool all = std::ranges::all_of(evidence.tasks,
                                         [](const Task& task) { return !task.setup || was_refused(task); });
    verdict.summary = fmt::format("refused{}: {}", all ? "" : " on " + list_text(hosts), verdict.summary);
    for (const std::string& host : all ? std::set<std::string>{} : std::set(hosts.begin(), hosts.end())) {
        verdict.culprits.push_back({.host = host});
    }
    return verdict;
}

}  // namespace nccl_diag
