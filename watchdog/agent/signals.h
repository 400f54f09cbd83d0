#pragma once

#include <algorithm>

#include "evidence/process.h"
#include "evidence/step.h"
#include "util/descriptor.h"
#include "util/signal_timer.h"

namespace nccl_diag {

/// Blocks every signal and reads them as news of the task, which Slurm signals along with its agent.
class Signals {
  public:
    Signals();

    int descriptor() const { return signals_.get(); }

    /// Records those that have come. True if one is worth telling at once.
    bool drain(Task& task, Moment now);

    /// A task that has gone on after SIGTERM or SIGINT may be ended by the next, which then takes its place.
    void note_advance(Moment at) { advanced_at_ = std::max(advanced_at_, at); }
    /// False if an earlier signal stands.
    bool note_termination(Task& task, Moment now) const;

    /// Slurm sends SIGTSTP shortly before it stops the step.
    bool suspending(Moment now) const { return now < suspending_until_; }

  private:
    Descriptor signals_;
    Moment suspending_until_;
    Moment advanced_at_;
};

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
