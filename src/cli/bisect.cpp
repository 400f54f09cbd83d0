#include "health/bisect.h"

#include <fmt/core.h>
#include <unistd.h>

#include "cli/health_common.h"
#include "cli/subcommands.h"
#include "health/running.h"
#include "launcher/variables.h"
#include "present/table.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct BisectArguments {
    std::vector<std::string> command;
    std::string only, interface, hang = "60", deadline = "30m", dir = "nccl-diag/bisections";
    int most_trials = 40;
    bool dry_run = false, json = false;
};

/// The watchdog ends a trial that hangs, by the rules that keep it from ending one that is only busy.
std::vector<std::string> trial_command(const BisectArguments& arguments, const health::Switch* change,
                                       const std::string& folder) {
    const double hang = seconds_option("--hang", arguments.hang), notice = std::min(hang, 10.0);
    std::string request = variable_text(variables_from(environ), "NCCL_DIAG");
    request = "on" + request.substr(std::min(request.find(','), request.size()));
    std::vector<std::string> words{"env"};
    if (change != nullptr)
        words.push_back(change->value.empty() ? "--unset=" + change->variable : change->setting());
    words.push_back(fmt::format("NCCL_DIAG={},notice={:.1f},grace={:.1f},timeout={:.1f},requeue=0,dir={}",
                                request, notice, notice, hang, health::escaped_value(folder)));
    words.insert(words.end(), arguments.command.begin(), arguments.command.end());
    return words;
}

int run_bisect(const BisectArguments& arguments) {
    const double deadline = seconds_option("--deadline", arguments.deadline);
    const auto switches =
        health::switches_to_try(arguments.only, arguments.interface, variables_from(environ));
    std::vector<std::vector<std::string>> commands{trial_command(arguments, nullptr, arguments.dir)};
    for (const health::Switch& change : switches)
        commands.push_back(trial_command(arguments, &change, arguments.dir));
    if (arguments.dry_run) return show_commands(arguments.json, commands, "");
    if (arguments.command.front().ends_with("sbatch"))
        throw Refusal("sbatch returns before its job has run: give srun, or put bisect in the job's script");

    const std::string folder = health::make_dated_folder(arguments.dir);
    complain(fmt::format(
        "this reruns your job up to {} times, so it must be safe to repeat: mind its checkpoints and outputs",
        arguments.most_trials));
    health::catch_interruptions();
    Document trials = Document::list();
    std::map<const health::Switch*, std::string> last_failure;
    const health::Bisection found =
        health::bisect(switches, arguments.most_trials, [&](const health::Switch* change) {
            const std::string name = change != nullptr ? change->name : "unchanged";
            const std::string place = fmt::format("{}/{}-{}", folder, trials.items().size() + 1, name);
            health::Running trial(trial_command(arguments, change, place), deadline, place + ".log");
            while (!trial.finished())
                health::pause_briefly();
            if (trials.items().empty() && (trial.status() == 126 || trial.status() == 127))
                throw Refusal("cannot run the command: " +
                              trial.output().substr(0, trial.output().find('\n')));
            const bool passed = trial.status() == 0 && !trial.timed_out();
            std::string result = passed              ? "passed"
                                 : trial.timed_out() ? "passed the deadline"
                                                     : fmt::format("status {}", trial.status());
            if (const std::string cause = health::told_cause(trial.output()); !passed && !cause.empty())
                result = cause;
            if (!passed) last_failure[change] = result;
            trials.push(Document::object(
                {{"switch", name}, {"passed", passed}, {"result", result}, {"log", place + ".log"}}));
            complain(fmt::format("trial {}, {}: {}", trials.items().size(), name, result));
            return passed;
        });

    TableRows rows{{"Switch", "Setting", "Passed", "Failed with"}};
    for (std::size_t row = 0; row <= switches.size(); ++row) {
        const health::Switch* change = row == 0 ? nullptr : &switches[row - 1];
        const health::Tally& tally = row == 0 ? found.unchanged : found.changed[row - 1];
        rows.push_back({row == 0 ? "unchanged" : change->name, row == 0 ? "" : change->setting(),
                        fmt::format("{} of {}", tally.runs - tally.failures, tally.runs),
                        last_failure[change]});
    }
    return conclude(arguments.json, findings_document(found.findings).add("trials", trials),
                    table_text(rows) + "\nThe trials' output is in " + printable(folder) + '\n',
                    found.findings);
}

}  // namespace

void add_bisect(Commands& commands) {
    const auto given = std::make_shared<BisectArguments>();
    commands
        .add("bisect", "Rerun a failing job with one of NCCL's switches changed at a time",
             [=] { return run_bisect(*given); })
        .arguments("COMMAND", given->command, "After --, such as: srun -N2 ./train")
        .option("--max-trials", "N", given->most_trials, 4, 10'000, "The most runs of the job (40)")
        .option("--only", "NAME,...", given->only, "The switches to try (all; --dry-run shows them)")
        .option("--interface", "NAME", given->interface, "Another interface to try")
        .option("--hang", "SECONDS", given->hang, "End a trial that has been stuck for this long (60)")
        .option("--deadline", "TIME", given->deadline, "End any trial after this long, as failed (30m)")
        .option("--dir", "DIR", given->dir, "Keeps the trials' output (nccl-diag/bisections)")
        .flag("--dry-run", given->dry_run, "Print what would be run")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
