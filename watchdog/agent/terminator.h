#pragma once

#include <map>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

/// Ends some processes and their descendants: SIGTERM at once, and SIGKILL for what is left after a wait.
class Terminator {
  public:
    enum class Scope { ranks, task };

    /// `roots` are live processes of the task. The whole task also has those that have lost their parent.
    Terminator(const std::vector<int>& roots, Scope scope, Moment kill_at);

    /// Follows new descendants, and kills all once their time is up. True when none is left.
    bool advance(Moment now);

    Scope scope() const { return scope_; }
    Moment kill_at() const { return kill_at_; }
    void kill_by(Moment latest);

  private:
    void add(int pid);
    void add_orphans();
    void add_descendants();
    void signal_all(int signal) const;

    std::map<int, Seconds> started_;  ///< By pid, to tell a victim from a later holder of its pid.
    Scope scope_;
    Moment kill_at_;
};

}  // namespace nccl_diag
