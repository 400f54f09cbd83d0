#pragma once

#include <string>
#include <vector>

namespace nccl_diag {

struct AgentOptions {
    int task_pid = 0;
    int task = 0;
    int task_count = 0;
    int ledger_fd = -1;
    int exit_fd = -1;
    std::string node;
    std::string collector;  ///< "HOST:PORT"; empty if there is none.
    std::string log_dir;
    std::string user_level;  ///< The NCCL_DEBUG that the user had.
    std::string step;
    std::string dir;
    std::string key;
    std::string dump_pipes;  ///< The stem that the launcher gave PyTorch for its pipes, if any.
};

/// From the arguments after the program's name. Throws std::invalid_argument.
AgentOptions parse_agent_options(const std::vector<std::string>& arguments);

}  // namespace nccl_diag
