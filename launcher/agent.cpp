#include "launcher/agent.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstddef>

#include "env/packing.h"
#include "launcher/injection.h"
#include "launcher/spawn.h"
#include "launcher/watch_variables.h"
#include "protocol/timing.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// The launcher listens before the agent runs, so that a probe never connects too early.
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
                                       const env::Job& job) {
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
    add("--step", task.step);
    add("--dir", task.settings.dir);
    add("--settings", to_text(task.settings));
    add("--home", task.home);
    add("--local-task", std::to_string(task.place.local_rank));
    add("--local-tasks", std::to_string(task.place.local_world_size));
    add("--nodes", std::to_string(job.nodes.value_or(0)));
    add("--gpus", std::to_string(job.gpus_per_node.value_or(0)));
    if (job.in_container) add("--container", "1");
    if (task.waits_for_children) add("--wait-for-children", "1");
    return argv;
}

/// Whether the task must wait for its agent to look at the node. Otherwise validation delays nothing.
bool needs_preflight(const Settings& settings) {
    const bool may_refuse = settings.env == EnvCheck::strict && settings.mode == Mode::on;
    return may_refuse || settings.net != Net::unset || settings.tune != Tune::unset;
}

/// All that the agent writes; empty if it does not finish in time.
std::string await_preflight(const Descriptor& agent) {
    const double deadline = monotonic_seconds() + preflight_timeout;
    std::string text;
    std::array<char, 4096> block;
    for (ssize_t size = 1; size != 0; text.append(block.data(), size)) {
        if (!wait_until(agent.get(), POLLIN, deadline)) return {};
        size = read(agent.get(), block.data(), block.size());
        if (size < 0) return {};
    }
    return text;
}

/// Whether we can set dump_pipe_variable, so that the agent can ask PyTorch's flight recorder.
bool may_ask_for_dump_pipes(const Variables& user) {
    // PyTorch ends the job if it cannot make its pipe.
    return !user.contains(dump_pipe_variable) && access("/dev/shm", W_OK) == 0 && has_room("/dev/shm", 0);
}

}  // namespace

Variables start_agent(const Installation& installation, const TaskLaunch& task, const Variables& user) {
    const env::Environment configured = with_config_files(user, task.home);
    env::Job job = job_of(user, task.place.world_size, task.place.local_world_size);
    job.in_container |= task.in_container;
    env::Environment site = task.site;
    std::erase_if(site, [&](const auto& entry) { return configured.contains(entry.first); });
    // This plan lacks the node's facts. It is used unless the task waits for the agent's own plan.
    env::Plan plan = env::make_plan(configured, wishes_of(task.settings, site), job, nullptr);

    const std::string socket_name = "nccl-diag." + random_hex(12);
    const Descriptor ledgers = listen_for_ledgers(socket_name);
    std::vector<int> descriptors{ledgers.get()};
    if (task.exit_fd >= 0) descriptors.push_back(task.exit_fd);
    auto [answers, agent_end] =
        needs_preflight(task.settings) ? socket_pair() : std::pair<Descriptor, Descriptor>();

    Variables added;
    // A preload that is missing would print an error at every exec.
    const bool probed = task.settings.probe != Probe::off && access(installation.probe().c_str(), R_OK) == 0;
    if (probed) {
        Variables planned = user;
        planned.merge(values_of(plan.additions));
        added = preload_variables(installation.probe(), planned);
    }
    if (probed && task.settings.probe == Probe::gpu)
        added.merge(profiler_variables(installation.probe(), values_of(env::with_plan(configured, plan))));
    const std::string dump_pipes = probed && may_ask_for_dump_pipes(user) ? task.files.dump_pipe_stem : "";
    if (!dump_pipes.empty()) added[dump_pipe_variable] = dump_pipes;
    Variables ours = rank_variables(task.place, task.settings.torch_ranks, user);
    ours.insert(added.begin(), added.end());
    Variables environment = user;
    environment["NCCL_DIAG_KEY"] = task.key;
    environment["NCCL_DIAG_DUMP_PIPES"] = dump_pipes;
    environment[env::site_variable] = env::packed(site);
    environment[env::ours_variable] = env::packed(with_reasons(ours));

    std::vector<std::string> argv = agent_command(installation, task, job);
    if (agent_end) {
        argv.insert(argv.end(),
                    {"--preflight-fd", std::to_string(first_passed_descriptor + descriptors.size())});
        descriptors.push_back(agent_end.get());
    }
    const pid_t agent = spawn_program(argv, environment, descriptors,
                                      task.waits_for_children ? SpawnAs::orphan : SpawnAs::sibling);
    added["NCCL_DIAG_AGENT"] = fmt::format("{}:{}", agent, socket_name);
    // Under Yama the agent needs this grant for stacks. It survives exec; the job's own grant replaces it.
    prctl(PR_SET_PTRACER, static_cast<unsigned long>(agent), 0UL, 0UL, 0UL);
    if (probed) added["NCCL_DIAG_GRANTED"] = fmt::format("{:010}", getpid());
    agent_end.reset();
    const std::string answer = answers ? await_preflight(answers) : "";
    if (answer.ends_with(env::refusal_mark)) _exit(1);
    if (answer.ends_with(env::run_mark)) plan.additions = env::unpacked(answer);
    added.merge(values_of(plan.additions));
    return added;
}

}  // namespace nccl_diag
