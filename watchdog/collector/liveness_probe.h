#pragma once

#include <map>
#include <optional>
#include <string>

#include "evidence/moment.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Distinguishes a node that is down from a connection that a firewall has cut, by opening a new one.
class LivenessProbe {
  public:
    /// Whether the other end of `connection` has lately refused or accepted a connection of ours, for which
    /// its kernel must be running. It never waits, and tries again when called a while later.
    bool answers(int connection);

    /// Closes the attempts that have had their time.
    void expire();

  private:
    struct Node {
        Descriptor attempt;
        Seconds attempted_at = 0;
        std::optional<Seconds> answered_at;
    };

    std::map<std::string, Node> nodes_;  ///< By the bytes of the node's address.
};

}  // namespace nccl_diag
