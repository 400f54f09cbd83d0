#include "launcher/agent.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstddef>

#include "launcher/spawn.h"
#include "launcher/watch_variables.h"
#include "posix/descriptor.h"

namespace nccl_diag {
namespace {

/// It listens before the agent runs, so that a probe never comes too early.
Descriptor listen_for_ledgers(const std::string& name) {
    Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    const std::size_t size =
        offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
    if (!listener || bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
        throw_system_error("cannot make the agent's socket");
    }
    return listener;
}

std::vector<std::string> agent_command(const Installation& installation, const TaskLaunch& task,
                                       const NcclWishes& wishes, bool logged) {
    std::vector<std::string> argv{installation.agent()};
    const auto add = [&](const char* option, const std::string& value) {
        if (!value.empty()) argv.insert(argv.end(), {option, value});
    };
    add("--task-pid", std::to_string(getpid()));
    add("--task", std::to_string(task.place.rank));
    add("--task-count", std::to_string(task.place.world_size));
    add("--node", task.node);
    add("--ledger-fd", std::to_string(first_passed_descriptor));
    if (task.exit_fd >= 0) add("--exit-fd", std::to_string(first_passed_descriptor + 1));
    add("--collector", task.collector);
    if (logged) add("--log-dir", task.log_folder);
    add("--user-level", wishes.debug.value_or(""));
    add("--step", task.step);
    add("--dir", task.settings.dir);
    return argv;
}

}  // namespace

Variables start_agent(const Installation& installation, const TaskLaunch& task, const Variables& user) {
    const NcclWishes wishes = NcclWishes::read(user, task.home);
    const std::string socket_name = "nccl-diag." + random_hex(12);
    const Descriptor ledgers = listen_for_ledgers(socket_name);
    std::vector<int> descriptors{ledgers.get()};
    if (task.exit_fd >= 0) descriptors.push_back(task.exit_fd);
    Variables environment = user;
    environment["NCCL_DIAG_KEY"] = task.key;
    const std::string dump_pipes = task.settings.probe ? fresh_dump_pipe_stem(user) : "";
    environment["NCCL_DIAG_DUMP_PIPES"] = dump_pipes;

    const bool logged = wishes.leave_room_for_log() && mkdir(task.log_folder.c_str(), 0700) == 0;
    pid_t agent = 0;
    try {
        agent = spawn_program(agent_command(installation, task, wishes, logged), environment, descriptors,
                              Kinship::sibling);
    } catch (const std::exception&) {
        if (logged) rmdir(task.log_folder.c_str());
        throw;
    }

    Variables added{{"NCCL_DIAG_AGENT", fmt::format("{}:{}", agent, socket_name)}};
    if (logged) added.merge(log_variables(task.log_folder));
    if (!dump_pipes.empty()) added[dump_pipe_variable] = dump_pipes;
    // A preload that is missing would print an error at every exec.
    if (task.settings.probe && access(installation.probe().c_str(), R_OK) == 0) {
        added.merge(probe_variables(installation.probe(), user, wishes));
    }
    return added;
}

}  // namespace nccl_diag
