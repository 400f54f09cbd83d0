#pragma once

#include <string>

// Reaching the files of a process that runs in a container.
namespace nccl_diag {

/// What to put before its absolute paths. Empty if it has our own files, or has gone.
std::string container_root(int pid);

/// An image that is mounted through FUSE, as Apptainer's is without root, may be read only from within the
/// container's user namespace. Then this joins it for good, so call it only in a child that has one thread.
void join_container_if_closed(int pid);

}  // namespace nccl_diag
