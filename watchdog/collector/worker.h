#pragma once

#include <functional>
#include <future>
#include <memory>

#include "evidence/moment.h"

namespace nccl_diag {

/// Does jobs in order on a thread of its own. A file system, a terminal or a command may hang, so nothing
/// ever waits for that thread without a deadline, and a job must own all that it uses and must not throw.
class Worker {
  public:
    /// Where the user may have no more threads, the caller does the job itself. Nothing can then interrupt a
    /// job that hangs, so the process is killed after `inline_timeout` seconds, and the agents take over.
    std::shared_future<void> post(const std::function<void()>& job, long inline_timeout = 90);

    /// For a job that is not worth that risk: without a thread it is dropped, and counts as done.
    std::shared_future<void> post_optional(const std::function<void()>& job);

    /// Whether all jobs posted so far were done within `timeout`.
    bool drain(Seconds timeout) const;

  private:
    struct Queue;

    /// False if no thread runs and none can be started.
    bool enqueue(const std::function<void()>& job);

    std::shared_ptr<Queue> queue_;
    std::shared_future<void> last_;
};

bool is_done_within(const std::shared_future<void>& job, Seconds timeout);

}  // namespace nccl_diag
