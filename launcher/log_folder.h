#pragma once

#include <sys/types.h>

#include <string>

namespace nccl_diag {

/// Names that nobody can guess, not even from each other. Nothing is made.
struct TaskFiles {
    std::string log_folder;      ///< Under /tmp.
    std::string dump_pipe_stem;  ///< Under /dev/shm, which a container has too.

    static TaskFiles fresh();
};

/// False also where the disk is nearly full: NCCL would lose the lines that the user asked for or, if it
/// cannot make its file, print ours on stdout.
bool make_log_folder(const std::string& path);

/// The same name under /dev/shm, which unlike /tmp is the host's in an enroot container.
std::string in_shared_memory(const std::string& folder);

/// Removes what a killed agent left. It acts with the rights of `user` alone, and follows no link.
void remove_task_files(const TaskFiles& files, uid_t user, gid_t group);

}  // namespace nccl_diag
