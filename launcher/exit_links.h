#pragma once

#include <cstddef>
#include <vector>

#include "protocol/timing.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Sockets on which the tasks' parent sends each agent its task's wait status, which only a parent learns.
/// The parent then gives the agent time to report it before the step is torn down. Made before the fork.
class ExitLinks {
  public:
    /// `timeout` is for all slow agents together. Throws std::system_error.
    explicit ExitLinks(std::size_t tasks, Seconds timeout = agent_exit_timeout);

    /// In a forked task: closes every end but the one for its agent.
    Descriptor keep_agent_end(std::size_t task);

    /// In the parent, once the task is forked.
    void drop_agent_end(std::size_t task) { links_.at(task).agent.reset(); }

    /// In the parent: sends the status, and waits for the agent to close its end. True if the agent says that
    /// it ended the task, which it does by sending an 'E'.
    bool report_exit(std::size_t task, int wait_status);

  private:
    struct Link {
        Descriptor parent, agent;
    };

    std::vector<Link> links_;
    std::size_t running_;
    Seconds time_left_;
};

}  // namespace nccl_diag
