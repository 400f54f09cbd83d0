#include "cli/inputs.h"
#include "cli/subcommands.h"
#include "diagnose/diagnose.h"
#include "report/json.h"
#include "report/text.h"

namespace nccl_diag {
namespace {

struct ReportArguments {
    std::vector<std::string> paths;
    bool json = false;
};

int run_report(const ReportArguments& arguments) {
    const Evidence evidence = read_inputs(arguments.paths);
    const Diagnosis diagnosis = diagnose(evidence);
    print(arguments.json ? json_report(evidence, diagnosis) : text_report(evidence, diagnosis));
    return diagnosis.verdict.cause == Cause::healthy ? status_fine : status_found;
}

}  // namespace

void add_report(Commands& commands) {
    const auto arguments = std::make_shared<ReportArguments>();
    commands.add("report", "Post-mortem of a saved step", [=] { return run_report(*arguments); })
        .arguments("PATH", arguments->paths, "A step's folder, such as nccl-diag/4211.0")
        .flag("--json", arguments->json, "Print JSON");
}

}  // namespace nccl_diag
