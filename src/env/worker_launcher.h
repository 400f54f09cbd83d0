#pragma once

#include "env/job_script.h"

namespace nccl_diag::env {

/// A program such as torchrun, of which one copy runs on each node and starts that node's ranks.
struct WorkerLauncher {
    std::string name;
    std::string
        workers_option;  ///< The option that gave `workers`; empty if none gives that number directly.
    std::optional<int> workers;  ///< That each copy starts.
    bool one_per_gpu = false;    ///< Each copy starts a worker for every GPU that it sees.
    std::optional<int> copies;   ///< The most that may join the job, on all nodes together.
};

/// Nothing unless `words` begin with such a launcher.
std::optional<WorkerLauncher> read_worker_launcher(Words words);

/// A warning, without a place, if the step would have more workers than GPUs or more launchers than can join.
std::optional<Finding> check_worker_count(const WorkerLauncher& launcher, const Launch& step);

/// How many ranks mpirun's arguments put on each node; nothing if they do not say.
std::optional<int> mpirun_ranks_on_node(Words arguments, std::optional<int> nodes);

}  // namespace nccl_diag::env
