#pragma once

#include <map>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

/// Ends everything under a task: SIGTERM at once, and SIGKILL for what is left after a wait.
class Ending {
  public:
    /// `roots` are live processes of the task.
    Ending(const std::vector<int>& roots, Moment kill_at);

    /// Follows new descendants, and kills all once their time is up. True when none is left.
    bool advance(Moment now);

    Moment kill_at() const { return kill_at_; }
    void kill_by(Moment latest);

  private:
    void add(int pid);
    void add_orphans();
    void add_descendants();
    void signal_all(int signal) const;

    std::map<int, Seconds> started_;  ///< By pid, to tell a victim from a later holder of its pid.
    Moment kill_at_;
};

}  // namespace nccl_diag
