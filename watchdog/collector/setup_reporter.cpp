#include "collector/setup_reporter.h"

#include <algorithm>
#include <utility>

#include "diagnose/job_view.h"
#include "diagnose/setup_notices.h"

namespace nccl_diag {
namespace {

constexpr Seconds wait_for_the_rest = 1;

/// Cheap enough for every turn, and steady once the job is under way.
std::size_t setup_digest(const Evidence& evidence) {
    std::size_t digest = 0;
    const auto mix = [&](auto... parts) { ((digest = digest * 31 + static_cast<std::size_t>(parts)), ...); };
    for (const Task& task : evidence.tasks) {
        if (!task.setup) continue;
        mix(1, task.setup->findings.size());
        for (const ProcessSetup& checked : task.setup->processes) {
            mix(checked.pid, checked.findings.size(), checked.slow_paths.size());
        }
        for (const Process& process : task.processes) {
            const auto total = process.log.init_seconds.find("total");
            mix(process.environment.size(), process.log.network.size(),
                process.log.stage == InitStage::complete,
                std::ranges::any_of(process.communicators, is_sound),
                total == process.log.init_seconds.end() ? 0 : 1 + total->second);
        }
    }
    return digest;
}

}  // namespace

void SetupReporter::report(const Evidence& evidence, Console& console, bool at_once) {
    if (const std::size_t digest = setup_digest(evidence); std::exchange(digest_, digest) != digest)
        changed_at_ = changed_at_.value_or(evidence.now);
    if (!changed_at_ && !evidence.over) return;
    const bool all_launched = !launch_reported_ && std::ranges::all_of(evidence.tasks, [](const Task& task) {
        return task.setup.has_value();
    });
    const bool waited = evidence.now - changed_at_.value_or(evidence.now) >= wait_for_the_rest;
    if (!at_once && !evidence.over && !all_launched && !waited) return;
    launch_reported_ = launch_reported_ || all_launched;
    // The ranks' own findings are still coming in when the launch's are told.
    const bool only_launch = !at_once && !evidence.over && !waited;
    if (!only_launch) changed_at_.reset();
    for (const SetupNotice& notice : setup_notices(evidence)) {
        if ((only_launch && !notice.at_launch) || !reported_.insert(notice.key).second) continue;
        console.print(notice.lines());
    }
}

}  // namespace nccl_diag
