#include "collector/unwatched.h"

#include <fmt/core.h>

#include <algorithm>

#include "evidence/roster.h"
#include "evidence/wording.h"
#include "slurm/hostlist.h"

namespace nccl_diag {
namespace {

/// A large step's tasks take a while to start, the more so behind a prolog.
constexpr Seconds launch_allowance = 30;
/// An agent that has lost its connection is back before this, and a step that was killed is gone.
constexpr Seconds return_allowance = 5;
constexpr Seconds handover_allowance = 2;

}  // namespace

std::string unwatched_tasks_text(const Evidence& evidence) {
    std::vector<int> tasks;
    std::vector<std::string> nodes;
    for (const Task& task : evidence.tasks) {
        if (task.terminated_at) return {};
        const bool never = task.contact == Contact::never && evidence.now.seconds >= launch_allowance;
        const bool lost = task.contact == Contact::lost && evidence.now - task.heard_at >= return_allowance;
        if (!never && !lost) continue;
        tasks.push_back(task.id);
        if (!task.node.empty()) nodes.push_back(task.node);
    }
    if (tasks.empty()) return {};
    return fmt::format(
        "in step {}, {} {}{} {} not watched: no agent reports from there. The job is not affected",
        evidence.step, tasks.size() == 1 ? "task" : "tasks", ranges_text(tasks),
        nodes.empty() ? "" : " on " + compress_hostlist(nodes), tasks.size() == 1 ? "is" : "are");
}

std::string unprobed_ranks_text(const Evidence& evidence, bool probe_wanted) {
    const auto unprobed = [&](const Process& process) {
        return !process.probed && std::ranges::any_of(process.communicators, [&](const Communicator& view) {
            return view.state != CommunicatorState::initialising &&
                   (evidence.over || evidence.now - view.entered_at >= handover_allowance);
        });
    };
    const auto has_unprobed = [&](const Task& task) { return std::ranges::any_of(task.processes, unprobed); };
    if (std::ranges::none_of(evidence.tasks, has_unprobed)) return {};
    std::vector<int> ranks;
    for (const Seat& seat : roster_of(evidence)) {
        if (seat.rank && unprobed(*seat.process)) ranks.push_back(*seat.rank);
    }
    return fmt::format("in step {}, the collectives of {} are not watched, only init, logs and stacks: {}",
                       evidence.step, ranks.empty() ? "some ranks" : "ranks " + ranges_text(ranks),
                       probe_wanted
                           ? "the probe was not loaded. Keep LD_PRELOAD or NCCL_PROFILER_PLUGIN as we set it"
                           : "probe=off");
}

}  // namespace nccl_diag
