#include <fmt/core.h>

#include <filesystem>

#include "health/bisect.h"
#include "health/trial_jobs.h"
#include "util/command.h"
#include "util/complain.h"

namespace nccl_diag::health {

/// The watchdog ends a trial that hangs, by the rules that keep it from ending one that is only busy.
Strings trial_command(const BisectOptions& options, const Switch* change, const std::string& dir) {
    const std::string request = getenv_text("NCCL_DIAG");
    Strings words{"env"};
    if (change != nullptr)
        words.push_back(change->value.empty() ? "--unset=" + change->variable : change->setting());
    words.push_back(fmt::format("NCCL_DIAG=on{0},notice={1:.1f},grace={1:.1f},timeout={2:.1f},requeue=0,{3}",
                                request.substr(until(request, ",").size()),
                                std::min(options.hang_timeout, 10.0), options.hang_timeout,
                                dir_setting(dir)));
    words.insert(words.end(), options.command.begin(), options.command.end());
    return words;
}

BisectRun run_bisection(const std::vector<Switch>& switches, const BisectOptions& options) {
    if (options.command.front().ends_with("sbatch"))
        throw Refusal("sbatch returns before its job has run: give srun, or put bisect in the job's script");
    BisectRun run{.folder = make_dated_folder(options.dir)};
    complain(fmt::format(
        "this reruns your job up to {} times, so it must be safe to repeat: mind its checkpoints and outputs",
        options.max_trials));
    catch_interruptions();
    run.found = bisect(switches, options.max_trials, [&](const Switch* change) {
        const std::string name = change != nullptr ? change->name : "unchanged";
        const std::string stem = fmt::format("{}/{}-{}", run.folder, run.trials.size() + 1, name);
        // The reports' folder is absolute, since the job's script may change its directory.
        Subprocess job(trial_command(options, change, std::filesystem::absolute(stem)),
                       {.timeout = options.trial_timeout, .log = stem + ".log", .is_job = true});
        while (!job.finished())
            pause_briefly();
        if (run.trials.empty() && (job.status() == 126 || job.status() == 127))
            throw Refusal("cannot run the command: " + first_line_of(job.output()));
        const bool passed = job.status() == 0 && !job.timed_out();
        std::string result = passed ? "passed" : reported_cause(stem);
        if (result.empty())
            result = job.timed_out() ? "passed the deadline" : fmt::format("status {}", job.status());
        run.trials.push_back({name, passed, result, stem + ".log"});
        complain(fmt::format("trial {}, {}: {}", run.trials.size(), name, result));
        return passed;
    });
    return run;
}

}  // namespace nccl_diag::health
