#pragma once

#include <map>

#include "agent/poll_set.h"
#include "agent/process_tree.h"
#include "util/child.h"

namespace nccl_diag {

/// Names the kernels that hold the ranks' GPUs, with a debugger in a child for each rank.
class KernelNamer {
  public:
    explicit KernelNamer(ProcessTree& tree) : tree_(tree) {}

    /// Asks about each rank that waits for its GPU, and has not been asked since it last advanced.
    void request() { wanted_ = true; }
    /// A debugger stops the ranks and works within them, so meanwhile they are neither measured nor traced.
    bool is_busy() const { return !children_.empty(); }

    void watch(PollSet& polled) const;
    /// Never waits. True if a process's `kernels` have changed.
    bool advance(Moment now, bool may_start);

  private:
    ProcessTree& tree_;
    bool wanted_ = false;
    std::map<int, std::unique_ptr<Child>> children_;
};

}  // namespace nccl_diag
