#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

enum class Role {
    rank,      ///< One of the job's ranks now, alive or not.
    retired,   ///< It used NCCL and has ended, and something else has taken its place.
    launcher,  ///< A task's own process, whose descendants are the ranks.
};

/// A process and its place in the job. It points into the evidence.
struct RankProcess {
    const Task* task = nullptr;
    const Process* process = nullptr;  ///< An empty one if the task's agent never reported.
    Role role = Role::rank;
    std::optional<int> rank;  ///< Job-wide.

    /// Slurm's name for the node where known, else the logged one.
    const std::string& host() const { return task->node.empty() ? task->hostname : task->node; }
};

/// Every process of the step, in order of job-wide rank. That rank is the one that a launcher declared; or
/// the task's id, where no task has several; or the rank in a communicator that spans the job.
std::vector<RankProcess> roster_of(const Evidence& evidence);

bool uses_nccl(const Process& process);
bool uses_nccl(const Evidence& evidence);

}  // namespace nccl_diag
