#pragma once

#include <sys/types.h>

#include <string>

namespace nccl_diag {

/// A task's temporary paths, which nobody can guess, not even from each other. No file is created.
struct TaskFiles {
    std::string probe_folder;    ///< Under /tmp, for a container's copy of the probe.
    std::string dump_pipe_stem;  ///< Under /dev/shm, which a container has too.

    static TaskFiles fresh();
};

/// Removes what a killed agent left. It acts with the rights of `user` alone, and follows no link.
void remove_task_files(const TaskFiles& files, uid_t user, gid_t group);

}  // namespace nccl_diag
