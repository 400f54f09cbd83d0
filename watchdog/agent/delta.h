#pragma once

#include <map>
#include <optional>

#include "evidence/step.h"

namespace nccl_diag {

/// Remembers what one connection has carried, to leave it out of the next Update.
class Delta {
  public:
    /// What is new in `process`, if anything. Its stacks, being large, are passed apart and never compared.
    std::optional<Process> changes(Process process, const std::optional<Stacks>& stacks);

    /// Empty if they have been sent.
    std::vector<Interface> changes(const std::vector<Interface>& interfaces);

    /// Forgets the processes that changes() has not been given since the last call.
    void end_update();

  private:
    struct Sent {
        Process process;
        std::optional<Moment> stacks_taken_at;
        bool current = false;
    };

    std::map<int, Sent> sent_;
    std::vector<Interface> interfaces_;
};

}  // namespace nccl_diag
