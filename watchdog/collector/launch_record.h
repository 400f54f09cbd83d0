#pragma once

#include <future>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// Notes how the step was started, for `nccl-diag diff`. The user database, the working folder and git may
/// each be slow, so they are asked on a thread that nothing waits for.
class LaunchRecord {
  public:
    explicit LaunchRecord(const std::vector<std::string>& command);

    /// As much as is known within `patience`.
    Launch known(Seconds patience = 0) const;

    /// Kills a git that still runs, so that none outlives the step.
    void stop();

  private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
    std::stop_source stop_;
    std::shared_future<void> done_;
};

}  // namespace nccl_diag
