#pragma once

#include <map>
#include <memory>
#include <optional>

#include "agent/process_tree.h"
#include "evidence/setup.h"
#include "util/child.h"

namespace nccl_diag {

/// Validates the task's settings at launch, and again for each process that uses NCCL. The work is done in
/// children, so that no device or file system can hold the agent up.
class SetupCheck {
  public:
    explicit SetupCheck(const AgentOptions& options);

    void watch(PollSet& polled) const;

    /// Takes a child's result, and starts the next if there is more to check. True if setup() has changed.
    bool advance(const ProcessTree& tree, Moment now);

    /// Nothing was left to check at the last advance().
    bool settled() const { return !child_ && !pending_; }

    /// Nothing before the launch has been checked.
    std::optional<Setup> setup() const;

    /// Prints the findings where no collector can. One task does so for all, and only once.
    void print_findings();

  private:
    /// A process as it was last handed to a child, or is about to be.
    struct CheckedProcess {
        Process process;
        bool began_init = false;
        std::optional<Moment> due;
    };

    void take_launch(std::optional<Setup> result);
    void take_processes(const Setup& result);
    void note_changes(const Process& process, Moment now);
    void start_processes(Moment now, bool at_once);

    const AgentOptions& options_;
    Descriptor waiting_task_;
    std::unique_ptr<Child> child_;
    std::optional<Setup> setup_;
    std::map<int, CheckedProcess> checked_;
    bool pending_ = false;
    bool printed_ = false;
};

}  // namespace nccl_diag
