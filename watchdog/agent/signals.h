#pragma once

#include <algorithm>

#include "evidence/process.h"
#include "evidence/step.h"
#include "util/descriptor.h"
#include "util/signal_timer.h"

namespace nccl_diag {

/// Blocks every signal and reads them as facts about the task, since Slurm signals it and its agent alike.
class Signals {
  public:
    Signals();

    int descriptor() const { return signals_.get(); }

    /// Records the pending signals in `task`. True if the collector should hear of one at once.
    bool drain(Task& task, Moment now);

    /// If the task advances after a SIGTERM or SIGINT, the next such signal counts as a new termination.
    void note_advance(Moment at) { advanced_at_ = std::max(advanced_at_, at); }
    /// Sets task.terminated_at. False if an earlier signal still counts.
    bool note_termination(Task& task, Moment now) const;

    /// Slurm sends SIGTSTP shortly before it stops the step.
    bool suspending(Moment now) const { return now < suspending_until_; }

  private:
    Descriptor signals_;
    Moment suspending_until_;
    Moment advanced_at_;
};

/// Resumes an agent that was stopped without its task. The agent holds the task's stdout, so `train | tee
/// log` would otherwise never end.
class SelfResumeTimer {
  public:
    /// To be called at every turn. If we were stopped along with `task`, it returns when that runs again.
    void keep_awake(const Process& task, Moment now);

  private:
    SignalTimer timer_{SIGCONT};
    bool task_stopped_alone_ = false;
};

}  // namespace nccl_diag
