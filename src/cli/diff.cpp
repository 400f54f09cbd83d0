#include "cli/command.h"
#include "compare/compare.h"
#include "diagnose/diagnose.h"
#include "inputs/job_evidence.h"
#include "report/commands/redaction.h"
#include "report/comparison_report.h"
#include "report/redact.h"
#include "slurm/hostlist.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_hosts_spelled_out = 16;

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

/// Redaction sees each host of a plain list, where it can only replace "n[1-4]" as a whole.
std::string spelled_out(const std::vector<std::string>& hosts) {
    return hosts.size() > max_hosts_spelled_out ? compress_hostlist(hosts) : join(hosts, ",");
}

int run_diff(const DiffArguments& arguments) {
    if (arguments.good == "-" && arguments.bad == "-")
        throw Refusal("only one run can come from standard input");
    Run good = read_run(arguments.good);
    Run bad = read_run(arguments.bad);
    Pseudonyms names;
    if (arguments.redact) {
        learn_names(good.evidence, good.diagnosis, names);
        learn_names(bad.evidence, bad.diagnosis, names);
        learn_own_names(names);
        hide_values_for_comparing(good.evidence, bad.evidence);
    }
    Comparison comparison =
        compare_runs(std::move(good), std::move(bad), arguments.redact ? spelled_out : compress_hostlist);
    if (arguments.redact) redact(comparison, names);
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
