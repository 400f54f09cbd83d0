#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "health/fields.h"
#include "health/trial_jobs.h"
#include "launcher/installation.h"
#include "launcher/spawn.h"
#include "util/clock.h"
#include "util/command.h"
#include "util/complain.h"
#include "util/format.h"

namespace nccl_diag::health {
namespace {

constexpr double srun_timeout = 30;
/// For the captures that follow the wait for the agents.
constexpr double capture_timeout = 100;
constexpr double exit_timeout = 30;

void inspect_this_host(TrialResult& trial) {
    const Installation installed = Installation::around("/proc/self/exe", "bin");
    trial.prefix = installed.prefix;
    for (const auto& [file, need] :
         {std::pair(installed.agent(), X_OK), std::pair(installed.collector(), X_OK),
          std::pair(installed.probe(), R_OK)}) {
        if (access(file.c_str(), need) != 0) trial.missing_files.push_back(file);
    }
    trial.plugin = trial.prefix + "/" LIB_FOLDER "/spank_nccl_diag.so";
    trial.plugin_installed = access(trial.plugin.c_str(), R_OK) == 0;
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) trial.open_files = files.rlim_max;
}

void inspect_srun(TrialResult& trial) {
    if (!run_command({"sh", "-c", "command -v srun"}, srun_timeout).succeeded()) return;
    // Only when verbose does Slurm say why it skips an optional plugin.
    const CommandResult help = run_command({"env", "SLURM_DEBUG=1", "srun", "-v", "--help"}, srun_timeout);
    const std::string version = run_command({"srun", "--version"}, srun_timeout).output;
    trial.slurm = version.empty() ? "this Slurm" : first_line_of(version);
    trial.method = has(help.output, "--nccl-diag=") ? LaunchMethod::plugin : LaunchMethod::run;
    for (const std::string_view line : pieces_of(help.errors, "\n")) {
        if (trial.method == LaunchMethod::run && trial.plugin_error.empty() && has(line, "spank_nccl_diag"))
            trial.plugin_error = line;
    }
}

std::vector<std::string> doctor_step_command(const TrialRequest& request, const TrialResult& trial) {
    const std::string program = trial.prefix + "/bin/nccl-diag";
    const std::string option = "--nccl-diag=watch,probe=on,env=off,hook=off,metrics=off";
    std::vector<std::string> words;
    if (trial.method != LaunchMethod::local) {
        const bool in_job = getenv("SLURM_JOB_ID") != nullptr;
        words = {"srun",        "--job-name=nccl-diag-doctor", "--mpi=none",
                 "--input=all", "--kill-on-bad-exit=0",        in_job ? "--overlap" : "--time=5"};
        if (!in_job && !request.nodes_chosen) words.emplace_back("--nodes=1-2");
        words.insert(words.end(), request.srun_options.begin(), request.srun_options.end());
        if (trial.method == LaunchMethod::plugin) words.push_back(option);
        // A node on which the program does not run must still say who it is.
        const std::string script = fmt::format(
            R"("$1" --version >/dev/null && exec "$@"; printf '{}{{"task":%d,"tasks":%d,"node":"%s"}}\n' )"
            R"("$SLURM_PROCID" "$SLURM_STEP_NUM_TASKS" "$SLURMD_NODENAME"; while read -r _; do :; done)",
            trial_mark);
        words.insert(words.end(), {"/bin/sh", "-c", script, "sh"});
    }
    if (trial.method != LaunchMethod::plugin) words.insert(words.end(), {program, "run", option, "--"});
    words.insert(words.end(),
                 {program, "doctor", "--as-task", fmt::format("--deadline={:.3f}", request.connect_timeout)});
    return words;
}

class TrialStep {
  public:
    TrialStep(const TrialRequest& request, TrialResult& trial) : request_(request), trial_(trial) {
        std::array<int, 2> ends{};
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
            throw_system_error("socketpair");
        input_.reset(ends[0]);
        const Descriptor other_end(ends[1]);
        const double timeout =
            request.start_timeout + request.connect_timeout + capture_timeout + exit_timeout;
        step_.emplace(doctor_step_command(request, trial),
                      SubprocessOptions{.timeout = timeout, .input = other_end.get(), .is_job = true});
    }

    void run() {
        const bool started = wait_for(request_.start_timeout, [&] {
            return !facts_.empty() && std::ssize(facts_) >= facts_.begin()->second.tasks;
        });
        if (started) {
            query_collector();
            input_.reset();
            wait_for(exit_timeout, [] { return false; });
        } else {
            trial_.launch_problem = why_not_started();
        }
        const std::string errors = step_->errors();
        for (const std::string_view line : pieces_of(errors, "\r\n")) {
            if (has(line, "nccl-diag: ")) trial_.warnings.emplace_back(after(line, "nccl-diag: "));
        }
        if (started) note_tasks();
    }

  private:
    /// False if the time or the step ends first.
    bool wait_for(double seconds, const std::function<bool()>& done) {
        for (const double deadline = monotonic_seconds() + seconds;; pause_briefly()) {
            const bool over = step_->finished() || monotonic_seconds() > deadline;
            read_output();
            if (done()) return true;
            if (over) return false;
        }
    }

    void read_output() {
        const std::string output = step_->output();
        const std::size_t end = output.rfind('\n') + 1;
        if (end <= consumed_) return;
        for (const auto line : pieces_of(std::string_view(output).substr(consumed_, end - consumed_), "\n")) {
            const std::string_view json = after(line, trial_mark);
            const auto task = parse_json<TrialTask>(json);
            if (task && task->task) facts_[*task->task] = *task;
            if (task && !task->task) answer_ = parse_json<CollectorAnswer>(json);
        }
        consumed_ = end;
    }

    void query_collector() {
        std::string step;
        for (const auto& [task, facts] : facts_) {
            if (step.empty()) step = facts.step;
        }
        if (step.empty()) return;
        if (trial_.method != LaunchMethod::run) {
            answer_ = ask_trial_collector(step, request_.connect_timeout);
        } else if (!facts_.begin()->second.step.empty()) {
            // That collector is on the first node, which this host need not be able to reach.
            send(input_.get(), "\n", 1, MSG_NOSIGNAL);
            wait_for(request_.connect_timeout + capture_timeout, [&] { return answer_.has_value(); });
        }
    }

    std::string why_not_started() {
        const std::string errors = step_->errors();
        const auto lines = pieces_of(errors, "\r\n");
        const std::string last = lines.empty() ? "" : std::string(lines.back());
        if (step_->finished())
            return last.empty() ? fmt::format("it ended with status {}", step_->status()) : last;
        return fmt::format("{} reported in {}{}", count_text(facts_.size(), "task"),
                           duration_text(request_.start_timeout), last.empty() ? "" : " (" + last + ")");
    }

    void note_tasks() {
        const CollectorAnswer answer =
            answer_.value_or(CollectorAnswer{.problem = "the first node did not ask it"});
        trial_.collector = answer.collector;
        trial_.collector_problem = answer.problem;
        for (const TrialTask& heard : answer.tasks) {
            const auto task = facts_.find(heard.task.value_or(-1));
            if (task == facts_.end()) continue;
            task->second.reached = heard.reached;
            task->second.traced = heard.traced;
            task->second.tracing_problem = heard.tracing_problem;
        }
        for (const auto& [id, task] : facts_)
            trial_.tasks.emplace_back(task).agent = !task.step.empty();
    }

    const TrialRequest& request_;
    TrialResult& trial_;
    std::optional<Subprocess> step_;
    Descriptor input_;  ///< The tasks leave when it is closed, however this process ends.
    std::size_t consumed_ = 0;
    std::map<int, TrialTask> facts_;
    std::optional<CollectorAnswer> answer_;
};

}  // namespace

TrialResult run_trial(const TrialRequest& request) {
    TrialResult trial;
    inspect_this_host(trial);
    if (!request.local) inspect_srun(trial);
    if (trial.method == LaunchMethod::local && !request.srun_options.empty())
        throw Refusal(request.local ? "--local takes none of srun's options"
                                    : "srun is not on PATH: leave out its options, to try this host alone");
    leave_enclosing_launch(trial.method == LaunchMethod::local);
    catch_interruptions();
    TrialStep(request, trial).run();
    return trial;
}

}  // namespace nccl_diag::health
