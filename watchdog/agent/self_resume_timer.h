#pragma once

#include "evidence/process.h"
#include "util/signal_timer.h"

namespace nccl_diag {

/// Wakes an agent that was stopped without its task. It holds its processes' stdout, so `train | tee log`
/// would otherwise never end.
class SelfResumeTimer {
  public:
    /// To be called at every turn. If we were stopped along with `task`, it returns when that runs again.
    void keep_awake(const Process& task, Moment now);

  private:
    SignalTimer timer_{SIGCONT};
    bool task_stopped_alone_ = false;
};

}  // namespace nccl_diag
