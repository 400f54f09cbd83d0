#pragma once

#include "env/script_files.h"
#include "env/shell.h"
#include "env/validate.h"
#include "util/files.h"

namespace nccl_diag::env {

/// How Slurm is asked to place tasks and GPUs. A count that was given but is not known is 0.
struct TaskLayout {
    std::optional<int> tasks, tasks_per_node, tasks_per_gpu, gpus, gpus_per_task;
    bool exclusive = false;
    bool known = true;              ///< False in a heterogeneous job, whose components each have their own.
    std::optional<int> copies = 1;  ///< Of the present command on a node; nothing if that is not known.
    bool by_srun = false;           ///< Those copies are srun's tasks.

    bool operator==(const TaskLayout&) const = default;
};

/// What a script's options to sbatch or srun say.
struct Allocation {
    Job job;
    std::string partition;
    std::string account;
    std::string constraint;
    std::optional<std::string> request;  ///< The value of --nccl-diag.
    TaskLayout layout;

    bool operator==(const Allocation&) const = default;
};

/// A point at which the script starts a program or, with `job.what_if`, the settings of one branch.
struct Launch {
    Environment environment;
    Allocation allocation;

    bool operator==(const Launch&) const = default;
};

struct JobScript {
    std::vector<Launch> launches;  ///< At least one, and the last is the one that matters most.
    Findings findings;             ///< Mistakes in the script itself.
};

/// Follows a job script's assignments without running anything. Each branch is tried, and what it sets is
/// computed after it. The files that it sources or runs are looked for in the present folder and beside
/// `path`. Each launch's `job.script` says what was not read. Throws UnreadableScript if it is not text, or
/// has too many launches or variables.
JobScript read_job_script(std::string_view text, const std::string& path, const Environment& inherited,
                          const FileReader& read_file = read_plain_file);

}  // namespace nccl_diag::env
