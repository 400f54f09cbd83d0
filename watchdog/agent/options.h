#pragma once

#include <string>
#include <vector>

#include "util/named_arguments.h"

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

/// From the arguments after the program's name. Throws std::invalid_argument.
inline AgentOptions parse_agent_options(const std::vector<std::string>& arguments) {
    NamedArguments given(arguments);
    AgentOptions options{.task_pid = given.number("--task-pid", 1),
                         .task = given.number("--task", 0),
                         .task_count = given.number("--task-count", 1),
                         .ledger_fd = given.number("--ledger-fd", 0),
                         .exit_fd = given.number("--exit-fd", 0, -1),
                         .node = given.text("--node"),
                         .collector = given.text("--collector", ""),
                         .step = given.text("--step"),
                         .dir = given.text("--dir"),
                         .wait_for_children = given.number("--wait-for-children", 0, 0) != 0,
                         .settings = given.text("--settings", ""),
                         .home = given.text("--home", ""),
                         .local_task = given.number("--local-task", 0, 0),
                         .local_tasks = given.number("--local-tasks", 0, 0),
                         .nodes = given.number("--nodes", 0, 0),
                         .gpus = given.number("--gpus", 0, 0),
                         .in_container = given.number("--container", 0, 0) != 0,
                         .preflight_fd = given.number("--preflight-fd", 0, -1)};
    given.refuse_the_rest();
    return options;
}

}  // namespace nccl_diag
