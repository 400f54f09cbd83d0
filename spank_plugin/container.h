#pragma once

#include <slurm/spank.h>

#include <optional>
#include <string>

#include "launcher/installation.h"
#include "launcher/variables.h"
#include "util/descriptor.h"

// Pyxis moves a task into its container in task_init, before or after our turn as plugstack.conf has it.
// Either way the agent gets the host's files and variables, and the task begins with the entry program.
namespace nccl_diag {

bool asks_for_pyxis(spank_t spank, const Variables& job);

/// Throws std::system_error.
Descriptor open_folder(const char* path);

/// The node's root and variables from before Pyxis has acted. Made before the tasks are forked.
struct Host {
    /// The task's variables without the image's, given those that it has now.
    Variables variables(const Variables& present) const;

    Descriptor root;
    Variables job_variables;
};

/// While it lasts, a task that Pyxis has already moved has the host's root. Pyxis's user namespace allows
/// that until the task is executed, and it gives the user no right that they lack outside.
class ScopedHostRoot {
  public:
    /// Throws std::system_error.
    explicit ScopedHostRoot(const std::optional<Host>& host);
    ScopedHostRoot(const ScopedHostRoot&) = delete;
    ScopedHostRoot& operator=(const ScopedHostRoot&) = delete;
    ~ScopedHostRoot();

  private:
    Descriptor root_, folder_;  ///< The container's root and working folder, if we have left it.
};

/// The changes that give a task with the variables `present` those in `added`, by way of the entry program if
/// it is bound for a container. `copy_folder` is for Pyxis, and empty without it.
VariableChanges deliver(spank_t spank, const Installation& installation, const Variables& present,
                        const Variables& added, const std::string& copy_folder);

}  // namespace nccl_diag
