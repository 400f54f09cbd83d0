#include "collector/unwatched.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "collector/server.h"
#include "evidence/roster.h"
#include "slurm/hostlist.h"
#include "stacks/places.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

/// A large step's tasks take a while to start, the more so behind a prolog.
constexpr Seconds task_start_timeout = 30;
/// An agent that has lost its connection is back before this, and a step that was killed is gone.
constexpr Seconds reconnect_timeout = 5;
constexpr Seconds handover_timeout = 2;

bool never_reported(const Task& task) {
    return task.processes.empty();
}

/// Whether a communicator has been ready for a while with fewer ledgers than ranks, though every task
/// reports.
bool lacks_members(const Evidence& evidence) {
    std::unordered_map<std::uint64_t, int> seen;
    std::unordered_map<std::uint64_t, int> sizes;
    for (const Task& task : evidence.tasks) {
        if (task.contact != Contact::live) return false;
        for (const Process& process : task.processes) {
            for (const Communicator& comm : process.communicators) {
                ++seen[comm.id];
                if (comm.state == CommunicatorState::ready &&
                    evidence.now - comm.entered_at >= handover_timeout && comm.id != 0)
                    sizes[comm.id] = comm.size;
            }
        }
    }
    return std::ranges::any_of(sizes, [&](const auto& entry) { return seen[entry.first] < entry.second; });
}

}  // namespace

std::string unwatched_tasks_text(const Evidence& evidence) {
    std::vector<int> tasks;
    std::vector<std::string> nodes;
    for (const Task& task : evidence.tasks) {
        if (task.terminated_at) return {};
        if (task.contact != Contact::never && task.contact != Contact::lost) continue;
        if (evidence.now - task.heard_at < (never_reported(task) ? task_start_timeout : reconnect_timeout))
            continue;
        tasks.push_back(task.id);
        if (!task.node.empty()) nodes.push_back(task.node);
    }
    if (tasks.empty()) return {};
    return fmt::format(
        "in step {}, {} {}{} {} not watched: no agent reports from there. The job is not affected{}",
        evidence.step, tasks.size() == 1 ? "task" : "tasks", ranges_text(tasks),
        nodes.empty() ? "" : " on " + compress_hostlist(nodes), tasks.size() == 1 ? "is" : "are",
        never_reported(evidence.tasks[tasks.front()])
            ? ". A node needs the same nccl-diag as this host, and a way to connect to it"
            : "");
}

std::string too_few_descriptors_text(const Evidence& evidence) {
    if (std::ranges::none_of(evidence.tasks, never_reported)) return {};
    return fmt::format(
        "in step {}, some tasks are not watched: the collector has too few file descriptors. The job is not "
        "affected. Raise `ulimit -Hn` on this host to {} or more",
        evidence.step, evidence.tasks.size() + 2 * std::size_t{reserved_descriptors});
}

std::string unprobed_ranks_text(const Evidence& evidence, bool probe_wanted) {
    std::optional<bool> members_lacking;
    const auto unprobed = [&](const Process& process) {
        if (process.probed) return false;
        if (process.nccl_loaded && !process.exit && !members_lacking)
            members_lacking = lacks_members(evidence);
        if (process.nccl_loaded && members_lacking == true &&
            evidence.now - process.started_at >= handover_timeout)
            return true;
        // NCCL's own threads show that it is at work, also where there is no log.
        const auto is_nccls = [](const ThreadStack& thread) {
            return known_wait(thread) == KnownWait::nccl_helper;
        };
        return (process.stacks && std::ranges::any_of(process.stacks->threads, is_nccls)) ||
               std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
                   return comm.state != CommunicatorState::initialising &&
                          (evidence.over || evidence.now - comm.entered_at >= handover_timeout);
               });
    };
    const auto has_unprobed = [&](const Task& task) { return std::ranges::any_of(task.processes, unprobed); };
    if (std::ranges::none_of(evidence.tasks, has_unprobed)) return {};
    std::vector<int> ranks;
    for (const RankProcess& proc : roster_of(evidence)) {
        if (proc.rank && unprobed(*proc.process)) ranks.push_back(*proc.rank);
    }
    return fmt::format(
        "in step {}, the collectives of {} are not watched, only init and stacks: {}", evidence.step,
        ranks.empty() ? "some ranks" : (ranks.size() == 1 ? "rank " : "ranks ") + ranges_text(ranks),
        probe_wanted ? "the probe was not loaded, or NCCL is linked statically. Keep LD_PRELOAD as we set "
                       "it, or use probe=gpu"
                     : "probe=off");
}

}  // namespace nccl_diag
