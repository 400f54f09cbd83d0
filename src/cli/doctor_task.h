#pragma once

#include "present/document.h"

// The part of `doctor` that runs as each task of its trial step.
namespace nccl_diag {

/// Precedes the JSON on each line that a task prints.
inline constexpr std::string_view trial_mark = "nccl-diag-trial:";

/// Prints what the task finds, and stays until its stdin ends. After a line there, the step's first task also
/// prints the collector's view.
int run_trial_task(double patience);

/// Which tasks the collector of `step` has heard from and has stacks of, once that is all of them or
/// `patience` is over.
Document collectors_comm(const std::string& step, double patience);

}  // namespace nccl_diag
