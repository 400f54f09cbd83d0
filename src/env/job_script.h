#pragma once

#include "env/shell.h"
#include "env/validate.h"

namespace nccl_diag::env {

/// What a script's options to sbatch or srun say.
struct Allocation {
    Job job;
    std::string partition;
    std::string account;
    std::string constraint;
    std::optional<std::string> request;  ///< The value of --nccl-diag.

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
/// computed after it. `path` only names places. Throws UnreadableScript if it is not text, or has too many
/// launches or variables.
JobScript read_job_script(std::string_view text, const std::string& path, const Environment& inherited);

}  // namespace nccl_diag::env
