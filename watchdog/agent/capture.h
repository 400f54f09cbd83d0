#pragma once

#include <map>
#include <memory>

#include "agent/devices.h"
#include "agent/process_tree.h"
#include "host/stacks.h"

namespace nccl_diag {

/// One round of work in children: reading the GPUs and, if asked, taking the stacks of the task's ranks.
class CaptureRound {
  public:
    CaptureRound(const ProcessTree& tree, bool with_stacks);

    bool with_stacks() const { return with_stacks_; }
    void watch(PollSet& polled) const;

    /// Never waits. True once every child has answered or run out of time.
    bool finished();

    /// Records everything at once, so that no Update shows stacks without the activity that they correct.
    void record(ProcessTree& tree, Devices& devices, Moment now) const;

  private:
    void record_gpus(ProcessTree& tree, Devices& devices, Moment now) const;

    bool with_stacks_;
    Moment began_at_;
    std::map<int, StackCapture> stack_captures_;
    std::unique_ptr<Child> gpu_reader_;
};

}  // namespace nccl_diag
