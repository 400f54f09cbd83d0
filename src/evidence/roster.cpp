#include "evidence/roster.h"

#include <algorithm>
#include <climits>

namespace nccl_diag {
namespace {

bool ended_badly(const Process& process) {
    return process.exit && process.exit->status != 0;
}

/// Whether `other` has taken the place of `worker`, as after a restart or under a wrapper script.
bool replaces(const Process& other, const Process& worker) {
    if (&other == &worker) return false;
    if (worker.declared_rank) {
        if (other.is_task || other.declared_rank != worker.declared_rank) return false;
        if (worker.exit && other.started_at > worker.exit->at) return true;
        if (other.exit && worker.started_at > other.exit->at) return false;
        return uses_nccl(other) != uses_nccl(worker) ? uses_nccl(other) : &other > &worker;
    }
    if (!worker.exit) return false;
    return other.started_at > worker.exit->at || (other.is_task && uses_nccl(other) && !ended_badly(worker));
}

/// Lightning's first process starts the others and is itself local rank 0.
bool lacks_local_rank_0(const std::vector<RankProcess*>& workers) {
    return std::ranges::all_of(workers,
                               [](const RankProcess* proc) { return proc->process->local_rank > 0; });
}

std::vector<RankProcess> procs_of(const Task& task) {
    static const Process unseen;
    if (task.processes.empty()) return {{.task = &task, .process = &unseen}};

    std::vector<RankProcess> procs;
    procs.reserve(task.processes.size());
    std::vector<RankProcess*> workers;
    RankProcess* own = nullptr;
    for (const Process& process : task.processes) {
        RankProcess& proc = procs.emplace_back(
            RankProcess{.task = &task, .process = &process, .rank = process.declared_rank});
        if (process.is_task) {
            own = &proc;
        } else if (std::ranges::any_of(task.processes,
                                       [&](auto& other) { return replaces(other, process); })) {
            proc.role = Role::retired;
        } else {
            workers.push_back(&proc);
        }
    }
    if (own == nullptr || uses_nccl(*own->process) || lacks_local_rank_0(workers)) return procs;

    // A script whose only program has ended may well start another.
    const Process& only = *workers.front()->process;
    const bool script_goes_on = workers.size() == 1 && only.exit && !only.declared_rank &&
                                (!own->process->exit || (!ended_badly(only) && ended_badly(*own->process)));
    if (script_goes_on) {
        workers.front()->role = Role::retired;
    } else {
        own->role = Role::launcher;
    }
    return procs;
}

std::optional<int> rank_in_world(const Process& process, int world_size) {
    for (const Communicator& comm : process.communicators) {
        if (comm.size >= world_size && comm.rank >= 0 && comm.origin != Origin::init_all) return comm.rank;
    }
    return std::nullopt;
}

}  // namespace

bool uses_nccl(const Process& process) {
    return !process.communicators.empty() || process.probed || process.log.stage != InitStage::none;
}

bool uses_nccl(const Evidence& evidence) {
    return std::ranges::any_of(evidence.tasks, [](const Task& task) {
        return std::ranges::any_of(task.processes, [](const Process& process) { return uses_nccl(process); });
    });
}

std::vector<RankProcess> roster_of(const Evidence& evidence) {
    std::vector<RankProcess> roster;
    int world_size = 0;
    int most_in_task = 0;
    for (const Task& task : evidence.tasks) {
        const std::vector<RankProcess> procs = procs_of(task);
        const auto ranks = static_cast<int>(std::ranges::count(procs, Role::rank, &RankProcess::role));
        world_size += ranks;
        most_in_task = std::max(most_in_task, ranks);
        roster.insert(roster.end(), procs.begin(), procs.end());
    }

    // Logs may show only some of a job's processes, so neither of those would hold.
    const bool from_logs = evidence.log_evidence && !evidence.log_evidence->watched;
    std::vector<int> taken;
    for (RankProcess& proc : roster) {
        if (proc.role == Role::launcher) {
            proc.rank.reset();
            continue;
        }
        if (!proc.rank && !from_logs)
            proc.rank = most_in_task <= 1 ? proc.task->id : rank_in_world(*proc.process, world_size);
        // A rank's child may be an NCCL program of its own, and no part of the world.
        if (!proc.rank && !from_logs && proc.process->is_task && evidence.tasks.size() > 1)
            proc.rank = rank_in_world(*proc.process, static_cast<int>(evidence.tasks.size()));
        if (proc.rank && proc.role == Role::rank) taken.push_back(*proc.rank);
    }
    std::ranges::sort(taken);
    const bool distinct = std::ranges::adjacent_find(taken) == taken.end();
    // Ranks repeat when each task runs a job of its own; those stay together.
    std::ranges::stable_sort(roster, {}, [&](const RankProcess& proc) {
        return std::pair(distinct ? 0 : proc.task->id, proc.rank.value_or(INT_MAX));
    });
    return roster;
}

}  // namespace nccl_diag
