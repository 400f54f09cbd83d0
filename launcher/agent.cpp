#include "launcher/agent.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstddef>

#include "env/packing.h"
#include "launcher/injection.h"
#include "launcher/log_folder.h"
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
                                       const env::Job& job, const NcclWishes& wishes, bool logged) {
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
    if (logged) add("--log-dir", task.files.log_folder);
    add("--user-level", wishes.debug.value_or(""));
    add("--step", task.step);
    add("--dir", task.settings.dir);
    add("--settings", to_text(task.settings));
    add("--home", task.home);
    add("--local-task", std::to_string(task.place.local_rank));
    add("--local-tasks", std::to_string(task.place.local_world_size));
    add("--nodes", std::to_string(job.nodes.value_or(0)));
    add("--gpus", std::to_string(job.gpus_per_node.value_or(0)));
    if (job.in_container) add("--container", "1");
    return argv;
}

Variables values_of(const env::Environment& environment) {
    Variables values;
    for (const auto& [name, variable] : environment) {
        values[name] = variable.value;
    }
    return values;
}

/// The task's end and the agent's.
std::pair<Descriptor, Descriptor> preflight_link() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        throw_system_error("socketpair");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace

Variables start_agent(const Installation& installation, const TaskLaunch& task, const Variables& user) {
    const env::Environment configured = with_config_files(user, task.home);
    env::Job job = job_of(user, task.place.world_size, task.place.local_world_size);
    job.in_container |= task.in_container;
    env::Environment site = task.site;
    std::erase_if(site, [&](const auto& entry) { return configured.contains(entry.first); });
    // Without the node's facts. It stands unless the task waits for the agent's.
    env::Plan plan = env::make_plan(configured, wishes_of(task.settings, site), job, nullptr);
    const NcclWishes wishes = NcclWishes::of(env::with_plan(configured, plan));

    const std::string socket_name = "nccl-diag." + random_hex(12);
    const Descriptor ledgers = listen_for_ledgers(socket_name);
    std::vector<int> descriptors{ledgers.get()};
    if (task.exit_fd >= 0) descriptors.push_back(task.exit_fd);
    auto [answers, agent_end] =
        needs_preflight(task.settings) ? preflight_link() : std::pair<Descriptor, Descriptor>();

    const bool logged =
        wishes.leave_room_for_log() && !limits_file_size(user) && make_log_folder(task.files.log_folder);
    Variables added = logged ? log_variables(task.files.log_folder) : Variables{};
    if (logged && wishes.debug) added["NCCL_DIAG_USER_NCCL_DEBUG"] = *wishes.debug;  // For the probe.
    // A preload that is missing would print an error at every exec.
    if (task.settings.probe && access(installation.probe().c_str(), R_OK) == 0) {
        Variables planned = user;
        planned.merge(values_of(plan.additions));
        added.merge(probe_variables(installation.probe(), planned, wishes));
    }
    const std::string dump_pipes =
        task.settings.probe && may_ask_for_dump_pipes(user) ? task.files.dump_pipe_stem : "";
    if (!dump_pipes.empty()) added[dump_pipe_variable] = dump_pipes;
    Variables ours = rank_variables(task.place, task.settings.torch_ranks, user);
    ours.insert(added.begin(), added.end());
    Variables environment = user;
    environment["NCCL_DIAG_KEY"] = task.key;
    environment["NCCL_DIAG_DUMP_PIPES"] = dump_pipes;
    environment[env::site_variable] = env::packed(site);
    environment[env::ours_variable] = env::packed(with_reasons(ours));

    std::vector<std::string> argv = agent_command(installation, task, job, wishes, logged);
    if (agent_end) {
        argv.insert(argv.end(),
                    {"--preflight-fd", std::to_string(first_passed_descriptor + descriptors.size())});
        descriptors.push_back(agent_end.get());
    }
    try {
        const pid_t agent = spawn_program(argv, environment, descriptors, Kinship::sibling);
        added["NCCL_DIAG_AGENT"] = fmt::format("{}:{}", agent, socket_name);
    } catch (const std::exception&) {
        if (logged) rmdir(task.files.log_folder.c_str());
        throw;
    }
    agent_end.reset();
    if (auto answer = answers ? await_preflight(answers) : std::nullopt) {
        if (answer->refused) _exit(1);
        plan.additions = std::move(answer->additions);
    }
    added.merge(values_of(plan.additions));
    return added;
}

}  // namespace nccl_diag
