#pragma once

#include <sys/types.h>

#include <string>

namespace nccl_diag {

/// A path under /tmp that nobody can guess. The folder is not made.
std::string fresh_log_folder_name();

/// False also where the disk is nearly full: NCCL would lose the lines that the user asked for or, if it
/// cannot make its file, print ours on stdout.
bool make_log_folder(const std::string& path);

/// The same name under /dev/shm, which unlike /tmp is the host's in an enroot container.
std::string in_shared_memory(const std::string& folder);

/// Removes what a killed agent left. It acts with the rights of `user` alone, and follows no link.
void remove_log_folder(const std::string& path, uid_t user, gid_t group);

}  // namespace nccl_diag
