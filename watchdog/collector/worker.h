#pragma once

#include <functional>
#include <future>
#include <memory>

#include "evidence/moment.h"

namespace nccl_diag {

/// Does jobs in order on a thread of its own. A file system, a terminal or a command may hang, so nothing
/// ever waits for that thread without a deadline, and a job must own all that it uses.
class Worker {
  public:
    /// The job must not throw.
    std::shared_future<void> post(std::function<void()> job);

    /// Whether all jobs posted so far were done within `limit`.
    bool drain(Seconds limit) const;

  private:
    std::shared_future<void> last_;
};

bool is_done_within(const std::shared_future<void>& job, Seconds limit);

}  // namespace nccl_diag
