#pragma once

#include "health/checks.h"

// `nccl-diag doctor` runs a short watched step, and judges what its tasks and its collector report.
namespace nccl_diag::health {

/// What one task of the trial found on its node, and what the collector knew of it.
struct TrialTask {
    std::string node;
    bool ran = false;  ///< Our own program could be executed there.
    bool agent = false;
    bool probe = false;
    bool kernel_log = false;
    std::string py_spy;  ///< Its version.
    bool reached = false;
    bool traced = false;
    std::string tracing_problem;
    bool agent_missing = false;  ///< The agent's program is not installed on its node.
    std::optional<int> task;
    int tasks = 0;     ///< In the step.
    std::string step;  ///< As its agent names it; empty without one.
};

/// Which tasks the trial's collector has heard from, and has stacks of.
struct CollectorAnswer {
    std::string collector;  ///< "HOST:PORT", if it answered.
    std::string problem;
    std::vector<TrialTask> tasks;
};

struct TrialRequest {
    bool local = false;
    std::vector<std::string> srun_options;
    bool nodes_chosen = false;
    double start_timeout = 0;    ///< For every task to have started.
    double connect_timeout = 0;  ///< Then, for the agents to reach the collector.
};

/// Who starts the agents: the plugin, `run` under srun, or `run` on this host.
enum class LaunchMethod { plugin, run, local };

struct TrialResult {
    LaunchMethod method = LaunchMethod::local;
    std::string prefix;
    std::string plugin;        ///< Its path, whether or not it is installed.
    std::string slurm;         ///< "slurm 22.05.8"; empty if srun was not tried.
    std::string plugin_error;  ///< What srun said on failing to load it.
    bool plugin_installed = false;
    std::vector<std::string> missing_files;
    unsigned long long open_files = 0;  ///< The hard limit.

    std::string launch_problem;  ///< Why not every task reported.
    std::vector<TrialTask> tasks;
    std::vector<std::string> warnings;  ///< Our own lines in the trial's stderr.
    std::string collector;              ///< "HOST:PORT", if it answered.
    std::string collector_problem;
};

/// Runs the trial step, watched in the way that a job would be here. Throws Refusal.
TrialResult run_trial(const TrialRequest& request);

/// Pure.
CheckResults judge_trial(const TrialResult& trial);

/// Precedes the JSON on each line that a task of the trial prints.
inline constexpr std::string_view trial_mark = "nccl-diag-trial:";

/// Runs as each task of the trial. Prints what it finds, and stays until its stdin ends. After a line there,
/// the step's first task also prints the collector's answer.
void run_trial_task(double connect_timeout);

/// Asks the collector of `step`, until it has heard from every task or `connect_timeout` has passed.
CollectorAnswer ask_trial_collector(const std::string& step, double connect_timeout);

}  // namespace nccl_diag::health
