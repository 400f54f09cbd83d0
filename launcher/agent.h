#pragma once

#include <string>

#include "env/environment.h"
#include "launcher/installation.h"
#include "launcher/ranks.h"
#include "launcher/task_files.h"
#include "launcher/variables.h"
#include "settings/settings.h"

namespace nccl_diag {

/// All that an agent needs to know of its task.
struct TaskLaunch {
    Settings settings;
    RankPlace place;
    std::string step;  ///< "4211.0".
    std::string node;
    std::string collector;  ///< "HOST:PORT"; empty if there is none.
    std::string key;
    std::string home;  ///< The user's, by the password database.
    TaskFiles files;
    int exit_fd = -1;                 ///< From ExitLinks, if the task's parent will send its status.
    bool in_container = false;        ///< Pyxis moves the task into a container.
    bool waits_for_children = false;  ///< As under `srun --wait-for-children`.
    env::Environment site;            ///< The site's defaults for this step.
};

/// Starts an agent as the sibling of this process, which is about to become the task, and returns the
/// variables that the task must gain. Throws std::system_error, and then the task must gain none.
/// If env=strict or a net= refuses the task, this process exits with status 1, and the agent tells why.
Variables start_agent(const Installation& installation, const TaskLaunch& task, const Variables& user);

}  // namespace nccl_diag
