#pragma once

#include <functional>
#include <string>

// Work on a file system or a name service that may hang. A thread cannot do it, because one that is stuck in
// the kernel keeps its process from exec and exit. A child cannot either, because a task would find it with
// wait().
namespace nccl_diag {

/// Does `work` in a forked process that is not the caller's child, and that has a session of its own and no
/// descriptor but `link`, which it gets as number 3. Throws std::system_error.
void start_detached(int link, const std::function<void(int link)>& work);

/// What `work` returns in such a process. Throws std::runtime_error, with the message that `work` threw or
/// with one that `what` did not answer in `seconds`.
std::string run_with_timeout(long seconds, const std::string& what, const std::function<std::string()>& work);

}  // namespace nccl_diag
