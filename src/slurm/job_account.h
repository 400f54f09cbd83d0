#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// What Slurm has kept of a job. What it does not say is empty.
struct JobAccount {
    std::string source;  ///< The command that said so.
    std::string id;      ///< For a task of an array, its own number.
    std::string state;   ///< "TIMEOUT".
    std::string exit_code;
    std::string end_time;  ///< In local time: "2026-03-13T10:04:40".
    std::string work_dir;
    std::vector<std::string> outputs;
};

/// From the controller, or from accounting once the controller has forgotten the job. `job` is "4211" or
/// "4211_7".
std::optional<JobAccount> job_account(const std::string& job);

/// Why the controller is ending the job of the step "JOB.STEP", if it is.
SlurmEnding slurm_ending(const std::string& step);

}  // namespace nccl_diag
