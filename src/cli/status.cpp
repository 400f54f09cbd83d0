#include "report/commands/output.h"

#include "cli/command.h"
#include "diagnose/diagnose.h"
#include "inputs/running_step.h"
#include "report/json.h"
#include "report/overview.h"
#include "report/text.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_status_stacks = 60;

struct StatusArguments {
    std::string step;
    bool stacks = false;
    bool json = false;
};

int run_status(const StatusArguments& arguments) {
    Evidence evidence = ask_newest_step(arguments.step, arguments.stacks);
    const Diagnosis diagnosis = diagnose_when_asked(evidence);
    if (arguments.stacks) accept_stacks_of_moving_ranks(evidence);
    const std::vector<RankStatus> ranks = rank_status(evidence);
    const bool healthy = diagnosis.verdict.cause == Cause::healthy;
    if (arguments.json) {
        print(json_status(evidence, diagnosis, ranks));
    } else {
        print(status_text(evidence, ranks));
        if (arguments.stacks && healthy) print(text_stacks(evidence, max_status_stacks) + '\n');
        print(text_report(evidence, diagnosis));
    }
    return healthy ? status_fine : status_found;
}

}  // namespace

void add_status(Commands& commands) {
    const auto arguments = std::make_shared<StatusArguments>();
    commands
        .add("status", "Where every rank of a running step is now", [=] { return run_status(*arguments); })
        .argument("JOB[.STEP]", arguments->step, "The step; of a job, its newest")
        .flag("--stacks", arguments->stacks, "Capture every rank's stacks")
        .flag("--json", arguments->json, "Print JSON");
}

}  // namespace nccl_diag
