#include <array>

#include "cli/inputs.h"
#include "cli/redaction.h"
#include "cli/subcommands.h"
#include "diagnose/diagnose.h"
#include "diagnose/runs/compare.h"
#include "report/comparison_report.h"
#include "report/redact.h"
#include "slurm/hostlist.h"

namespace nccl_diag {
namespace {

struct DiffArguments {
    std::string good;
    std::string bad;
    bool json = false;
    bool redact = false;
};

Run read_run(const std::string& path) {
    Run run{path, read_inputs({path})};
    run.diagnosis = diagnose(run.evidence);
    return run;
}

void redact_alike(std::array<Run, 2>& runs) {
    Pseudonyms names;
    for (const Run& run : runs) {
        learn_names(run.evidence, run.diagnosis, names);
    }
    learn_own_names(names);
    for (Run& run : runs) {
        redact(run.evidence, run.diagnosis, names);
        run.name = names.path(run.name);
    }
}

int run_diff(const DiffArguments& arguments) {
    if (arguments.good == "-" && arguments.bad == "-")
        throw Refusal("only one run can come from standard input");
    std::array runs{read_run(arguments.good), read_run(arguments.bad)};
    if (arguments.redact) redact_alike(runs);
    const Comparison comparison = compare_runs(runs[0], runs[1], compress_hostlist);
    print(arguments.json ? json_comparison(comparison) : text_comparison(comparison));
    return comparison.bad.verdict.cause == Cause::healthy ? status_fine : status_found;
}

}  // namespace

void add_diff(Commands& commands) {
    const auto arguments = std::make_shared<DiffArguments>();
    commands
        .add("diff", "What changed between a run that worked and one that did not",
             [=] { return run_diff(*arguments); })
        .argument("GOOD", arguments->good, "The run that worked: a step's folder, a log or a folder of logs")
        .argument("BAD", arguments->bad, "The run that did not")
        .flag("--json", arguments->json, "Print JSON")
        .flag("--redact", arguments->redact,
              "Replace hosts, addresses, users and paths, for a public report");
}

}  // namespace nccl_diag
