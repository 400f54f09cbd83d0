#include "cli/doctor_trial.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "cli/command.h"
#include "cli/doctor_task.h"
#include "health/running.h"
#include "launcher/installation.h"
#include "launcher/spawn.h"
#include "util/clock.h"
#include "util/command.h"
#include "util/files.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using TrialWay = health::Examination::Way;

constexpr double srun_help_limit = 30;
/// For the captures that follow the wait for the agents.
constexpr double capturing_limit = 100;
constexpr double leaving_limit = 30;

bool mentions(std::string_view text, std::string_view words) {
    return text.find(words) != std::string_view::npos;
}

/// The trial is of the cluster, and not of this shell's wishes or of a watched task around it.
void clean_own_environment(bool local) {
    change_own_environment(undo_changes(variables_from(environ)));
    for (const auto& [name, value] : variables_from(environ)) {
        const bool of_launcher =
            name.starts_with("SLURM_") || name.starts_with("OMPI_") || name.starts_with("PMI");
        if (name.starts_with("NCCL_DEBUG") || (local && of_launcher)) unsetenv(name.c_str());
    }
}

void look_at_this_host(health::Examination& seen) {
    const Installation installed = Installation::around("/proc/self/exe", "bin");
    seen.prefix = installed.prefix;
    for (const auto& [file, need] :
         {std::pair(installed.agent(), X_OK), std::pair(installed.collector(), X_OK),
          std::pair(installed.probe(), R_OK)}) {
        if (access(file.c_str(), need) != 0) seen.missing_files.push_back(file);
    }
    seen.plugin = seen.prefix + "/" LIB_FOLDER "/spank_nccl_diag.so";
    seen.plugin_installed = access(seen.plugin.c_str(), R_OK) == 0;
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) seen.open_files = files.rlim_max;
}

void look_at_srun(health::Examination& seen) {
    if (!run_command({"sh", "-c", "command -v srun"}, srun_help_limit).succeeded()) return;
    // Only when verbose does Slurm say why it skips an optional plugin.
    const CommandResult help = run_command({"env", "SLURM_DEBUG=1", "srun", "-v", "--help"}, srun_help_limit);
    const std::string version = run_command({"srun", "--version"}, srun_help_limit).output;
    seen.slurm = version.empty() ? "this Slurm" : version.substr(0, version.find('\n'));
    seen.way = mentions(help.output, "--nccl-diag=") ? TrialWay::plugin : TrialWay::run;
    for (const std::string_view line : pieces_of(help.errors, "\n")) {
        if (seen.way == TrialWay::run && seen.plugin_error.empty() && mentions(line, "spank_nccl_diag"))
            seen.plugin_error = line;
    }
}

std::vector<std::string> doctor_step_command(const TrialRequest& request, const health::Examination& seen) {
    const std::string program = seen.prefix + "/bin/nccl-diag";
    const std::string option = "--nccl-diag=watch,probe=on,env=off,hook=off";
    std::vector<std::string> words;
    if (seen.way != TrialWay::local) {
        const bool in_job = getenv("SLURM_JOB_ID") != nullptr;
        words = {"srun",        "--job-name=nccl-diag-doctor", "--mpi=none",
                 "--input=all", "--kill-on-bad-exit=0",        in_job ? "--overlap" : "--time=5"};
        if (!in_job && !request.nodes_chosen) words.emplace_back("--nodes=1-2");
        words.insert(words.end(), request.srun_options.begin(), request.srun_options.end());
        if (seen.way == TrialWay::plugin) words.push_back(option);
        // A node on which the program does not run must still say who it is.
        const std::string script = fmt::format(
            R"("$1" --version >/dev/null && exec "$@"; printf '{}{{"task":%d,"tasks":%d,"node":"%s"}}\n' )"
            R"("$SLURM_PROCID" "$SLURM_STEP_NUM_TASKS" "$SLURMD_NODENAME"; while read -r _; do :; done)",
            trial_mark);
        words.insert(words.end(), {"/bin/sh", "-c", script, "sh"});
    }
    if (seen.way != TrialWay::plugin) words.insert(words.end(), {program, "run", option, "--"});
    words.insert(words.end(),
                 {program, "doctor", "--as-task", fmt::format("--deadline={:.3f}", request.patience)});
    return words;
}

class TrialStep {
  public:
    TrialStep(const TrialRequest& request, health::Examination& seen) : request_(request), seen_(seen) {
        std::array<int, 2> ends{};
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
            throw_system_error("socketpair");
        input_.reset(ends[0]);
        step_.emplace(doctor_step_command(request, seen),
                      request.wait + request.patience + capturing_limit + leaving_limit, "",
                      Descriptor(ends[1]));
    }

    void run() {
        const bool started = wait_for(request_.wait, [&] {
            return !facts_.empty() && std::ssize(facts_) >= facts_.begin()->second["tasks"].integer();
        });
        if (started) {
            ask_for_comm();
            input_.reset();
            wait_for(leaving_limit, [] { return false; });
        } else {
            seen_.launch_problem = why_not_started();
        }
        const std::string errors = step_->errors();
        for (const std::string_view line : pieces_of(errors, "\r\n")) {
            constexpr std::string_view ours = "nccl-diag: ";
            if (mentions(line, ours))
                seen_.complaints.emplace_back(line.substr(line.find(ours) + ours.size()));
        }
        if (started) note_tasks();
    }

  private:
    /// False if the time or the step ends first.
    bool wait_for(double seconds, const std::function<bool()>& done) {
        for (const double deadline = monotonic_seconds() + seconds;; health::pause_briefly()) {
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
            if (!mentions(line, trial_mark)) continue;
            const auto said = Document::parse(line.substr(line.find(trial_mark) + trial_mark.size()));
            if (said) ((*said)["task"].known() ? facts_[(*said)["task"].integer()] : comm_) = *said;
        }
        consumed_ = end;
    }

    void ask_for_comm() {
        std::string step;
        for (const auto& [task, facts] : facts_) {
            if (step.empty()) step = facts["step"].text();
        }
        if (step.empty()) return;
        if (seen_.way != TrialWay::run) {
            comm_ = collectors_comm(step, request_.patience);
        } else if (!facts_.begin()->second["step"].text().empty()) {
            // That collector is on the first node, which this host need not be able to reach.
            send(input_.get(), "\n", 1, MSG_NOSIGNAL);
            wait_for(request_.patience + capturing_limit, [&] { return comm_.known(); });
        }
    }

    std::string why_not_started() {
        const std::string errors = step_->errors();
        const auto lines = pieces_of(errors, "\r\n");
        const std::string last = lines.empty() ? "" : std::string(lines.back());
        if (step_->finished())
            return last.empty() ? fmt::format("it ended with status {}", step_->status()) : last;
        return fmt::format("{} reported in {}{}", count_text(facts_.size(), "task"),
                           duration_text(request_.wait), last.empty() ? "" : " (" + last + ")");
    }

    void note_tasks() {
        seen_.collector = comm_["collector"].text();
        seen_.collector_problem = comm_.known() ? comm_["problem"].text() : "the first node did not ask it";
        std::map<long long, Document> heard;
        for (const Document& task : comm_["heard"].items())
            heard[task["task"].integer()] = task;
        for (const auto& [id, facts] : facts_) {
            seen_.tasks.push_back({.node = facts["node"].text(),
                                   .ran = facts["ran"].number() != 0,
                                   .agent = !facts["step"].text().empty(),
                                   .probe = facts["probe"].number() != 0,
                                   .kernel_log = facts["kernel_log"].number() != 0,
                                   .py_spy = facts["py_spy"].text(),
                                   .reached = heard[id]["reached"].number() != 0,
                                   .traced = heard[id]["traced"].number() != 0,
                                   .tracing_problem = heard[id]["problem"].text()});
        }
    }

    const TrialRequest& request_;
    health::Examination& seen_;
    std::optional<health::Running> step_;
    Descriptor input_;  ///< The tasks leave when it is closed, however this process ends.
    std::size_t consumed_ = 0;
    std::map<long long, Document> facts_;
    Document comm_;
};

}  // namespace

health::Examination examine_by_trial(const TrialRequest& request) {
    health::Examination seen;
    look_at_this_host(seen);
    if (!request.local) look_at_srun(seen);
    if (seen.way == TrialWay::local && !request.srun_options.empty())
        throw Refusal(request.local ? "--local takes none of srun's options"
                                    : "srun is not on PATH: leave out its options, to try this host alone");
    clean_own_environment(seen.way == TrialWay::local);
    health::catch_interruptions();
    TrialStep(request, seen).run();
    return seen;
}

}  // namespace nccl_diag
