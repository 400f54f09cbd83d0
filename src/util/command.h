#pragma once

#include <stop_token>
#include <string>
#include <vector>

namespace nccl_diag {

struct CommandResult {
    int status = -1;     ///< The exit status; -1 if it did not start, was killed or ran out of time.
    std::string output;  ///< At most 16 MiB.
    std::string errors;  ///< Its stderr, or why it gave no status.

    bool succeeded() const { return status == 0; }
};

/// Runs `argv`, found through PATH, without a shell, and kills its process group after `seconds`.
/// `input` is its stdin. A request to `stop` ends its time at once.
CommandResult run_command(const std::vector<std::string>& argv, double seconds, const std::string& input = {},
                          const std::stop_token& stop = {});

}  // namespace nccl_diag
