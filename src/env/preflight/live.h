#pragma once

#include "env/preflight/preflight.h"
#include "evidence/process.h"
#include "evidence/setup.h"
#include "settings/settings.h"

// The checks of a step that is being launched or is running. Each may block, and so belongs in a child.
namespace nccl_diag {

struct LiveTask {
    Settings settings;
    env::Job job;
    std::string home;
    bool has_gpus = false;
    bool first_on_node = true;  ///< Only that task opens the adapters.
    bool waits = false;         ///< The task does not start before it has the plan.
};

/// Plans and validates for a task that has this process's environment.
Setup check_launch(const LiveTask& task);

/// The variables that were added for the task, by anyone but the watchdog itself.
env::Environment additions_in(const Setup& launch);

/// Validates what a process that uses NCCL really has, in its own container and with its own limits.
ProcessSetup check_process(const LiveTask& task, const Setup& launch, const Process& process);

}  // namespace nccl_diag
