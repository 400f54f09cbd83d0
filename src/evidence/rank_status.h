#pragma once

#include <optional>
#include <string>

namespace nccl_diag {

/// Where one rank is now, in words.
struct RankStatus {
    std::optional<int> rank;  ///< Job-wide.
    std::string host;
    int task = 0;
    int pid = 0;
    std::string nccl;   ///< "in collective 12 (communicator 4f9c33ac)".
    std::string doing;  ///< "is computing".
    std::string place;  ///< In the user's code; empty without stacks.
};

}  // namespace nccl_diag
