#include "diagnose/live/termination.h"

#include <algorithm>
#include <set>

#include "diagnose/live/condition.h"

namespace nccl_diag {
namespace {

bool is_running(const Task& task) {
    return task.contact != Contact::finished;
}

/// A script that has already started its failed program again must not lose that attempt.
bool follows_a_dead_root(const JobView& job, const Stall& stall, ProcRef id) {
    return std::ranges::any_of(job.procs_under_launcher(*job.at(id).task), [&](ProcRef other) {
        return job.dead(other) && job.process(other).exit->at <= job.process(id).started_at &&
               std::ranges::binary_search(stall.roots, other);
    });
}

/// Whether some ranks are left whose communicators have lost no member, as those of another job have not.
bool has_sound_job(const Evidence& evidence) {
    std::set<std::uint64_t> broken;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            const bool lost = process.ended_by_us || (process.exit && process.exit->status != 0);
            for (const Communicator& comm : process.communicators) {
                if (lost || comm.error != 0) broken.insert(comm.id);
            }
        }
    }
    const auto is_sound_rank = [&](const Process& process) {
        const auto& all = process.communicators;
        return !process.exit &&
               std::ranges::count(all, CommunicatorState::ready, &Communicator::state) != 0 &&
               std::ranges::none_of(all, [&](const Communicator& comm) { return broken.contains(comm.id); });
    };
    return std::ranges::any_of(
        evidence.tasks, [&](const Task& task) { return std::ranges::any_of(task.processes, is_sound_rank); });
}

}  // namespace

std::vector<ProcessId> ranks_held_by(const JobView& job, const Stall& stall) {
    ProcRefs held;
    std::set<std::uint64_t> visited;
    for (const Wait& wait : stall.waits) {
        held.insert(held.end(), wait.waiters.begin(), wait.waiters.end());
        if (wait.before_operations() || wait.kind == WaitKind::library) {
            if (wait.needed == 0) held.insert(held.end(), wait.awaited.begin(), wait.awaited.end());
            continue;
        }
        if (!visited.insert(wait.comm->id).second) continue;
        // One that has destroyed the communicator, or works without being awaited, may be saving its results.
        for (const auto& [proc, comm] : job.members_of(wait.comm->id).members) {
            if (comm->state != CommunicatorState::destroyed &&
                (std::ranges::binary_search(stall.roots, proc) ||
                 condition_of(job, proc) != Condition::working))
                held.push_back(proc);
        }
    }
    sort_unique(held);
    std::vector<ProcessId> ranks;
    for (const ProcRef id : held) {
        if (!job.dead(id) && !follows_a_dead_root(job, stall, id))
            ranks.push_back({job.at(id).task->id, job.process(id).pid});
    }
    std::ranges::sort(ranks);
    return ranks;
}

bool are_whole_step(const Evidence& evidence, const std::vector<ProcessId>& ranks) {
    const auto has_agent = [&](ProcessId rank) { return evidence.tasks[rank.task].contact == Contact::live; };
    const auto is_ended = [&](const Task& task) {
        const auto own = std::ranges::find_if(task.processes, &Process::is_task);
        return !is_running(task) ||
               (own != task.processes.end() &&
                (own->exit || std::ranges::binary_search(ranks, ProcessId{task.id, own->pid})));
    };
    return ranks.empty() || !std::ranges::all_of(ranks, has_agent) ||
           std::ranges::all_of(evidence.tasks, is_ended);
}

std::optional<Moment> last_ended_stall(const Evidence& evidence) {
    std::optional<Moment> last;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            if (process.ended_by_us) last = std::max(last, std::optional(process.advanced_at));
        }
    }
    return last;
}

bool has_new_attempt(const Evidence& evidence, Moment since) {
    const auto is_new = [&](const Process& process) {
        return process.started_at > since && std::ranges::any_of(process.communicators, is_sound);
    };
    return std::ranges::any_of(evidence.tasks, [&](const Task& task) {
        return std::ranges::any_of(task.processes, &Process::ended_by_us) &&
               std::ranges::any_of(task.processes, is_new);
    });
}

bool is_rest_due(const Evidence& evidence, Moment ended_at, Seconds time_to_die) {
    Moment last_active = std::max(ended_at, evidence.resumed_at);
    bool is_starting_again = false;
    for (const Task& task : evidence.tasks) {
        // Of a task that is not watched, nobody knows that it does nothing.
        if (is_running(task) && task.contact != Contact::live) return false;
        for (const Process& process : task.processes) {
            if (process.exit) last_active = std::max(last_active, process.exit->at);
            if (!process.exit && process.ended_by_us && evidence.now - ended_at < time_to_die) return false;
            if (process.exit || process.ended_by_us) continue;
            is_starting_again = is_starting_again || (process.started_at > ended_at && process.nccl_loaded);
            if (!process.activity || process.state == RunState::debugged) return false;
            last_active =
                std::max({last_active, process.activity->since, last_work(process).value_or(Moment{})});
        }
    }
    const Thresholds& thresholds = evidence.thresholds;
    const auto has_lasted = [&](std::optional<Seconds> wait) {
        return wait && evidence.now - last_active >= std::max(thresholds.notice, *wait);
    };
    // A job that is only idle may be a server that waits for requests, and CUDA's start-up can look idle too.
    if (has_sound_job(evidence)) return has_lasted(thresholds.idle_timeout);
    if (is_starting_again) return has_lasted(thresholds.timeout);
    return has_lasted(thresholds.grace && thresholds.timeout
                          ? std::min(thresholds.grace, thresholds.timeout)
                          : std::max(thresholds.grace, thresholds.timeout).value_or(0));
}

}  // namespace nccl_diag
