#include "cli/health_common.h"
#include "launcher/variables.h"

namespace nccl_diag {
namespace {

struct BisectArguments : health::BisectOptions {
    std::string only, interface, hang = "60", deadline = "30m";
    bool dry_run = false, json = false;
};

int run_bisect(BisectArguments arguments) {
    arguments.trial_timeout = seconds_option("--deadline", arguments.deadline);
    const auto switches =
        health::switches_to_try(arguments.only, arguments.interface, variables_from(environ));
    arguments.hang_timeout = seconds_option("--hang", arguments.hang);
    if (arguments.dry_run) {
        std::vector<Strings> commands{trial_command(arguments, nullptr, arguments.dir)};
        for (const health::Switch& change : switches)
            commands.push_back(trial_command(arguments, &change, arguments.dir));
        return conclude(dry_run_output(arguments.json, commands), {});
    }
    const health::BisectRun run = run_bisection(switches, arguments);
    return conclude(arguments.json ? bisection_json(run) : bisection_text(switches, run), run.found.findings);
}

}  // namespace

void add_bisect(Commands& commands) {
    const auto given = std::make_shared<BisectArguments>();
    commands
        .add("bisect", "Rerun a failing job with one of NCCL's switches changed at a time",
             [=] { return run_bisect(*given); })
        .trailing_arguments("COMMAND", given->command, "After --, such as: srun -N2 ./train")
        .option("--max-trials", "N", given->max_trials, 4, 10'000, "The most runs of the job (40)")
        .option("--only", "NAME,...", given->only, "The switches to try (all; --dry-run shows them)")
        .option("--interface", "NAME", given->interface, "Another interface to try")
        .option("--hang", "SECONDS", given->hang, "End a trial that has been stuck for this long (60)")
        .option("--deadline", "TIME", given->deadline, "End any trial after this long, as failed (30m)")
        .option("--dir", "DIR", given->dir, "Keeps the trials' output (nccl-diag/bisections)")
        .flag("--dry-run", given->dry_run, "Print what would be run")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
