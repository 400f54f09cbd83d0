#include "health/doctor.h"

#include "testing.h"

using namespace nccl_diag;
using namespace nccl_diag::health;

namespace {

TrialResult sound_cluster() {
    TrialResult trial{.method = LaunchMethod::plugin,
                      .slurm = "slurm 24.11.5",
                      .open_files = 65536,
                      .collector = "login:60001"};
    for (const char* node : {"n1", "n2", "n3"}) {
        trial.tasks.push_back({.node = node,
                               .ran = true,
                               .agent = true,
                               .probe = true,
                               .kernel_log = true,
                               .py_spy = "py-spy 0.4.1",
                               .reached = true,
                               .traced = true});
    }
    return trial;
}

Finding only_finding(const TrialResult& trial) {
    const Findings found = judge_trial(trial).findings;
    REQUIRE(found.size() == 1);
    return found.front();
}

}  // namespace

TEST_CASE("doctor passes every check of a sound cluster") {
    const CheckResults found = judge_trial(sound_cluster());
    CHECK(found.findings.empty());
    for (const Check& check : found.checks)
        CHECK(check.grade == Grade::ok);
}

TEST_CASE("doctor names a node once, for the first thing that failed there") {
    TrialResult trial = sound_cluster();
    TrialTask& task = trial.tasks[1];
    const auto expect = [&](const std::string& cause, bool error) {
        const Finding finding = only_finding(trial);
        CHECK(finding.cause == cause);
        CHECK(finding.is_error() == error);
        CHECK(finding.hosts == std::vector<std::string>{"n2"});
    };
    task.traced = false;
    task.tracing_problem = "set kernel.yama.ptrace_scope to 1";
    expect("no-stacks", true);
    CHECK(only_finding(trial).next == task.tracing_problem);
    task.reached = false;
    expect("collector-unreachable", true);
    CHECK(only_finding(trial).next.starts_with(
        "allow TCP connections from there to login within SrunPortRange"));
    task.agent = task.probe = false;
    expect("agent-not-started", true);
    task = {.node = "n2"};
    expect("not-installed", true);

    task = sound_cluster().tasks[1];
    task.kernel_log = false;
    expect("kernel-log-closed", false);
}

TEST_CASE("doctor blames no node for a fault of the host that runs srun") {
    TrialResult trial = sound_cluster();
    trial.open_files = 1024;
    CHECK(only_finding(trial).cause == "few-open-files");

    trial = sound_cluster();
    trial.collector.clear();
    for (TrialTask& task : trial.tasks)
        task.reached = task.traced = false;
    CHECK(only_finding(trial).cause == "collector-silent");
    CHECK(only_finding(trial).hosts.empty());
}
