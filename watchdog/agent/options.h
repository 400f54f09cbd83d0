#pragma once

#include <string>

namespace nccl_diag {

struct AgentOptions {
    int task_pid = 0;
    int task = 0;
    int task_count = 0;
    int ledger_fd = -1;
    int exit_fd = -1;
    std::string node;
    std::string collector;  ///< "HOST:PORT"; empty if there is none.
    std::string step;
    std::string dir;
    std::string key;
    bool wait_for_children = false;  ///< The task lasts until its last process has ended.
    std::string dump_pipes;          ///< The stem that the launcher gave PyTorch for its pipes, if any.

    // For checking the task's settings, which is left out if `settings` is empty. A count of 0 is unknown.
    std::string settings;
    std::string home;
    int local_task = 0;
    int local_tasks = 0;
    int nodes = 0;
    int gpus = 0;
    bool in_container = false;
    int preflight_fd = -1;  ///< To the task, if it waits for the result.
};

}  // namespace nccl_diag
