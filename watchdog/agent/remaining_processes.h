#pragma once

#include "agent/process_tree.h"

namespace nccl_diag {

/// The processes that a task leaves when its first one ends. Under `srun --wait-for-children` the task lasts
/// until its cgroup is empty. The agent is in that cgroup, so it stays only for a process that is there too.
class RemainingProcesses {
  public:
    bool any(const ProcessTree& tree);

  private:
    int last_found_ = 0;  ///< While it runs, no search through all processes is needed.
};

}  // namespace nccl_diag
