#pragma once

#include <optional>
#include <string>
#include <vector>

namespace nccl_diag {

/// Whom a line of a log or a part of a verdict is about. Whatever is not known stays empty.
struct RankId {
    std::optional<int> rank;     ///< Job-wide.
    std::string host;            ///< Slurm's name for it where known.
    std::optional<int> process;  ///< Its place in roster_of().
    std::optional<int> task;     ///< These are known only of a process that was watched.
    int pid = 0;
    bool is_launcher = false;

    bool operator==(const RankId&) const = default;
};

using RankIds = std::vector<RankId>;

}  // namespace nccl_diag
