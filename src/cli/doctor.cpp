#include "health/doctor.h"

#include "cli/health_common.h"

namespace nccl_diag {
namespace {

struct DoctorArguments {
    std::vector<std::string> srun_options;
    std::string partition, nodelist, wait = "120", deadline = "10";
    int nodes = 0;
    bool local = false, as_task = false, json = false;
};

int run_doctor(const DoctorArguments& arguments) {
    health::TrialRequest request{.local = arguments.local,
                                 .srun_options = arguments.srun_options,
                                 .nodes_chosen = arguments.nodes > 0 || !arguments.nodelist.empty(),
                                 .start_timeout = seconds_option("--wait", arguments.wait),
                                 .connect_timeout = seconds_option("--deadline", arguments.deadline)};
    if (arguments.as_task) {
        health::run_trial_task(request.connect_timeout);
        return status_fine;
    }
    std::vector<std::string>& options = request.srun_options;
    if (!options.empty() && !options.front().starts_with('-'))
        throw Refusal("after -- come srun's options, such as --account=NAME, and not " + options.front());
    if (arguments.nodes > 0) options.push_back("--nodes=" + std::to_string(arguments.nodes));
    if (!arguments.nodelist.empty()) options.push_back("--nodelist=" + arguments.nodelist);
    if (!arguments.partition.empty()) options.push_back("--partition=" + arguments.partition);
    const health::CheckResults found = health::judge_trial(run_trial(request));
    return conclude(
        arguments.json ? checks_json(found, nullptr) : checks_text(found, "nccl-diag " NCCL_DIAG_VERSION),
        found.findings);
}

}  // namespace

void add_doctor(Commands& commands) {
    const auto given = std::make_shared<DoctorArguments>();
    commands
        .add("doctor", "Try a watched step here, and say what works and how to fix the rest",
             [=] { return run_doctor(*given); })
        .trailing_arguments("SRUN-OPTION", given->srun_options, "After --, such as --account=NAME", false)
        .option("--nodes,-N", "N", given->nodes, 1, 100'000,
                "How many nodes to try (up to 2; in a job, the job's)")
        .option("--nodelist,-w", "NODES", given->nodelist, "Try these nodes")
        .option("--partition,-p", "NAME", given->partition, "Try nodes of this partition")
        .flag("--local", given->local, "Try only this host, as is done where there is no srun")
        .option("--wait", "TIME", given->wait, "For the step to start, queue included (120)")
        .option("--deadline", "SECONDS", given->deadline, "For the agents to reach the collector (10)")
        .flag("--json", given->json, "Print JSON")
        .hidden_flag("--as-task", given->as_task);
}

}  // namespace nccl_diag
