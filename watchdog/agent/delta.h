#pragma once

#include <map>
#include <optional>

#include "protocol/messages.h"

namespace nccl_diag {

/// Remembers what one connection has carried, to leave it out of the next Update.
class Delta {
  public:
    /// Adds what is new in `process`, and less if the update is brief. Its stacks are large, so they are
    /// passed separately and never compared.
    void add(Process process, const std::optional<Stacks>& stacks, Update& update);

    /// Takes out what is not new of the task itself, and forgets the processes that were not added.
    void complete(Update& update);

  private:
    struct Sent {
        Process process;
        std::optional<Moment> stacks_taken_at;
        bool stacks_brief = false;
    };

    std::map<int, Sent> sent_;   ///< By pid, the processes of the last Update that this one has yet to add.
    std::map<int, Sent> added_;  ///< Those that it has added.
    std::vector<Interface> interfaces_;
    std::map<std::string, std::string> versions_;
    std::vector<Pace> paces_;
};

}  // namespace nccl_diag
