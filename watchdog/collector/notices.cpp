#include "collector/notices.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "collector/server.h"
#include "diagnose/job_view.h"
#include "diagnose/setup_notices.h"
#include "evidence/roster.h"
#include "evidence/step.h"
#include "report/text.h"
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
        // NCCL's own threads show that a process uses it, even where there is no log. PyTorch starts its
        // watchdog before that.
        const auto is_nccls = [](const ThreadStack& thread) {
            const auto is_torchs = [](const Frame& frame) { return frame.function.starts_with("c10d::"); };
            return known_wait(thread) == KnownWait::nccl_helper &&
                   std::ranges::none_of(thread.frames, is_torchs);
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
                       "it, or use probe=gpu. `nccl-diag doctor` checks the installation"
                     : "probe=off");
}

constexpr Seconds wait_for_the_rest = 1;

/// Changes when a set-up notice may have. It is cheap enough for every turn, and steady once the job runs.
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

void Notices::print_setup(const Evidence& evidence, bool at_once) {
    if (const std::size_t digest = setup_digest(evidence); std::exchange(digest_, digest) != digest)
        changed_at_ = changed_at_.value_or(evidence.now);
    if (!changed_at_ && !evidence.over) return;
    const bool all_launched = !launch_reported_ && std::ranges::all_of(evidence.tasks, [](const Task& task) {
        return task.setup.has_value();
    });
    const bool waited = evidence.now - changed_at_.value_or(evidence.now) >= wait_for_the_rest;
    if (!at_once && !evidence.over && !all_launched && !waited) return;
    launch_reported_ = launch_reported_ || all_launched;
    // The ranks' own findings are still coming in when those of the launch are printed.
    const bool only_launch = !at_once && !evidence.over && !waited;
    if (!only_launch) changed_at_.reset();
    for (const SetupNotice& notice : setup_notices(evidence)) {
        if ((only_launch && !notice.at_launch) || !reported_.insert(notice.key).second) continue;
        console_.print(notice_lines(notice));
    }
}

void Notices::print_unwatched(const Evidence& evidence, bool out_of_descriptors) {
    const auto print = [this](const std::string& line) {
        if (!line.empty()) console_.print(line);
        return !line.empty();
    };
    if (!unwatched_reported_) {
        unwatched_reported_ = (out_of_descriptors && print(too_few_descriptors_text(evidence))) ||
                              (!evidence.over && print(unwatched_tasks_text(evidence)));
    }
    if (!unprobed_reported_) unprobed_reported_ = print(unprobed_ranks_text(evidence, probe_wanted_));
}

}  // namespace nccl_diag
