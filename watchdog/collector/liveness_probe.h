#pragma once

#include <map>
#include <optional>
#include <string>

#include "evidence/moment.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Tells a node that is gone from one connection that a firewall has cut, by trying another way in.
class LivenessProbe {
  public:
    /// Whether the other end of `connection` has lately refused or accepted a connection of ours, for which
    /// its kernel must be running. It never waits, and knocks again when asked a while later.
    bool answers(int connection);

    /// Gives up the knocks that have had their time.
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
