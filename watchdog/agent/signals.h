#pragma once

#include "evidence/step.h"
#include "posix/descriptor.h"

namespace nccl_diag {

/// Blocks every signal and reads them as news of the task, which Slurm signals along with its agent.
class Signals {
  public:
    Signals();

    int descriptor() const { return signals_.get(); }

    /// Records those that have come. True if one is worth telling at once.
    bool drain(Task& task, Moment now);

    /// Slurm sends SIGTSTP shortly before it stops the step.
    bool suspending(Moment now) const { return now < suspending_until_; }

  private:
    Descriptor signals_;
    Moment suspending_until_;
};

}  // namespace nccl_diag
