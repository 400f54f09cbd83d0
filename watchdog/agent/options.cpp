#include "agent/options.h"

#include "util/named_arguments.h"

namespace nccl_diag {

AgentOptions parse_agent_options(const std::vector<std::string>& arguments) {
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
