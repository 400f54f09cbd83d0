#pragma once

#include <future>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// Notes how the step was started, for `nccl-diag diff`. The user database, the home and working folders and
/// git may each be slow, so they are asked on threads that nothing waits for.
class LaunchRecord {
  public:
    LaunchRecord(const std::vector<std::string>& command, const std::string& step);

    /// As much as is known within `timeout`.
    Launch known(Seconds timeout = 0) const;

    /// Kills a git that still runs, so that none outlives the step.
    void stop();

  private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
    std::stop_source stop_;
    std::shared_future<void> values_done_;
    std::shared_future<void> done_;
};

}  // namespace nccl_diag
