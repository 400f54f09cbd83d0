#include "spank_plugin/node_side.h"

#include <sys/socket.h>

#include <algorithm>

#include "env/packing.h"
#include "launcher/task_files.h"
#include "settings/site.h"
#include "slurm/hostlist.h"
#include "spank_plugin/handover.h"
#include "spank_plugin/slurm_queries.h"
#include "util/complain.h"

namespace nccl_diag {
namespace {

Variables job_variables(spank_t spank) {
    return variables_from(spank_item_of<char**>(spank, S_JOB_ENV));
}

std::size_t local_task(spank_t spank) {
    return spank_item_of<int>(spank, S_TASK_ID);
}

/// SPANK's ids and counts are those of one component of a heterogeneous step; Slurm's variables cover it all.
unsigned whole_step(const Variables& variables, const std::string& name) {
    if (const auto number = variable_number(variables, name)) return *number;
    throw std::runtime_error("Slurm did not set " + name);
}

/// The job by which srun's side names the step.
unsigned leading_job(spank_t spank, const Variables& variables) {
    const bool whole =
        spank_item_of(spank, S_JOB_TOTAL_TASK_COUNT) == whole_step(variables, "SLURM_STEP_NUM_TASKS");
    return whole ? spank_item_of(spank, S_JOB_ID) : whole_step(variables, "SLURM_JOB_ID");
}

/// Task 0 need not be on the first node of the step's list, which is sorted. Only task_init may ask: from
/// 23.02, slurmstepd holds the lock of its authentication during user_init, and a question there is fatal.
std::string node_of_first_task(const Variables& variables, unsigned job, unsigned step) {
    if (variables.contains(handover::master)) return variables.at(handover::master);
    std::vector<std::string> nodes = ask_task_nodes(job, step);
    // Slurm forgets a component's layout when its tasks end, which may be before this one starts.
    for (const char* list : {"SLURM_JOB_NODELIST_HET_GROUP_0", "SLURM_STEP_NODELIST"}) {
        if (nodes.empty()) nodes = expand_hostlist(variable_text(variables, list));
    }
    return nodes.empty() ? "" : nodes.front();
}

/// srun has accepted these settings, so if we cannot parse them it is another version. The step then runs
/// unwatched, but still gets the rank variables that its program may need.
Settings settings_from_srun(const Variables& variables, bool report) {
    const std::string& text = variables.at(handover::settings);
    try {
        return parse_settings(text);
    } catch (const SettingsError&) {
        if (report) {
            slurm_spank_log("nccl-diag: %s is not watched: it has another version of nccl-diag than srun%s",
                            variable_text(variables, "SLURMD_NODENAME").c_str(), not_watched_id);
        }
        return parse_settings(text.find(",ranks=torch") != std::string::npos ? "off,ranks=torch" : "off");
    }
}

std::string collector_address(const Variables& variables) {
    const std::string host = variable_text(variables, "SLURM_LAUNCH_NODE_IPADDR");
    const std::string port = variable_text(variables, handover::port);
    return host.empty() || port.empty() ? "" : host + ":" + port;
}

void change_task_environment(spank_t spank, const VariableChanges& changes) {
    for (const auto& [name, value] : changes) {
        if (value) {
            spank_setenv(spank, name.c_str(), value->c_str(), 1);
        } else {
            spank_unsetenv(spank, name.c_str());
        }
    }
}

}  // namespace

void NodeSide::take_key(spank_t spank) {
    if (!is_ordinary_step(spank)) return;
    const Variables variables = job_variables(spank);
    for (const char* name : {handover::key_under_export, handover::key}) {
        const std::string value = variable_text(variables, name);
        if (value.size() != 2 * handover::key_bytes) continue;
        key_ = value;
        spank_unsetenv(spank, name);
    }
}

void NodeSide::open_descriptors(spank_t spank) {
    if (!is_ordinary_step(spank) || variable_text(job_variables(spank), handover::settings).empty()) return;
    asked_ = true;
    root_ = open_folder("/");
    exit_links_.emplace(spank_item_of(spank, S_JOB_LOCAL_TASK_COUNT));
}

void NodeSide::prepare(spank_t spank, const std::string& site_path) {
    if (!asked_) return;
    const Variables variables = job_variables(spank);
    enabled_ = load_site(site_path).enabled;
    if (!enabled_ && !settings_from_srun(variables, false).torch_ranks) return;
    std::generate_n(std::back_inserter(files_), spank_item_of(spank, S_JOB_LOCAL_TASK_COUNT),
                    TaskFiles::fresh);
    if (asks_for_pyxis(spank, variables)) host_ = Host{std::move(root_), variables};
    wanted_ = true;
}

TaskLaunch NodeSide::describe_task(spank_t spank, const Variables& variables) const {
    const unsigned job = leading_job(spank, variables);
    const unsigned step = spank_item_of(spank, S_JOB_STEPID);
    // PMIX_RANK is the same number, but one inherited from an outer step survives --mpi=none.
    const RankPlace place{.rank = whole_step(variables, "SLURM_PROCID"),
                          .world_size = whole_step(variables, "SLURM_STEP_NUM_TASKS"),
                          .local_rank = static_cast<unsigned>(local_task(spank)),
                          .local_world_size = spank_item_of(spank, S_JOB_LOCAL_TASK_COUNT),
                          .node_rank = whole_step(variables, "SLURM_NODEID"),
                          .master_address = node_of_first_task(variables, job, step),
                          .master_port = master_port_of(job, step)};
    return {.settings = settings_from_srun(variables, place.local_rank == 0),
            .place = place,
            .step = std::to_string(job) + "." + std::to_string(step),
            .node = variable_text(variables, "SLURMD_NODENAME"),
            .collector = collector_address(variables),
            .key = key_,
            .home = variable_text(variables, handover::home),
            .files = files_.at(place.local_rank),
            .site = env::unpacked(variable_text(variables, handover::site))};
}

void NodeSide::start_task(spank_t spank, const Installation& installation) {
    const Descriptor exit_link = exit_links_ ? exit_links_->keep_agent_end(local_task(spank)) : Descriptor();
    const Variables received = job_variables(spank);
    for (const char* name : handover::all) {
        if (received.contains(name)) spank_unsetenv(spank, name);
    }
    if (!wanted_) return;

    const ScopedHostRoot visit(host_);
    TaskLaunch task = describe_task(spank, received);
    if (!enabled_) task.settings.set_mode(Mode::off);
    // With --wait-for-children, slurmstepd logs an error for each child that is no task, and reports a task's
    // exit only once its cgroup is empty. The agent is in that cgroup, so it cannot wait for that.
    task.waits_for_children = received.contains(handover::wait_for_children);
    if (!task.waits_for_children) task.exit_fd = exit_link.get();
    const Variables present = job_variables(spank);
    const Variables user = host_ ? host_->variables(present) : present;
    const std::string copy_folder = host_ ? task.files.probe_folder : "";
    task.in_container = host_.has_value();
    const std::span<char*> command = job_command(spank);
    Variables added = !command.empty() && starts_ranks(command[0])
                          ? Variables()
                          : rank_variables(task.place, task.settings.torch_ranks, user);
    bool has_agent = false;
    try {
        if (task.settings.mode != Mode::off) added.merge(start_agent(installation, task, user));
        has_agent = task.settings.mode != Mode::off;
    } catch (const std::exception& error) {
        if (task.place.local_rank == 0)
            slurm_spank_log("nccl-diag: %s is not watched: %s%s", task.node.c_str(), error.what(),
                            not_watched_id);
    }
    if (!has_agent || task.waits_for_children)
        shutdown(exit_link.get(), SHUT_RDWR);  // Or slurmstepd might wait for an agent's answer.
    change_task_environment(spank, deliver(spank, installation, present, added, copy_folder));
}

void NodeSide::task_forked(spank_t spank) {
    if (exit_links_) exit_links_->drop_agent_end(local_task(spank));
}

void NodeSide::task_exited(spank_t spank) {
    if (wanted_ && exit_links_)
        exit_links_->report_exit(local_task(spank), spank_item_of<int>(spank, S_TASK_EXIT_STATUS));
}

void NodeSide::clean_up(spank_t spank) {
    for (const TaskFiles& files : files_)
        remove_task_files(files, spank_item_of<uid_t>(spank, S_JOB_UID),
                          spank_item_of<gid_t>(spank, S_JOB_GID));
}

}  // namespace nccl_diag
