#include "health/doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "slurm/hostlist.h"
#include "util/complain.h"

namespace nccl_diag::health {
namespace {

constexpr unsigned long long ample_open_files = 4096;

class TrialJudge {
  public:
    explicit TrialJudge(const TrialResult& trial) : trial_(trial), tasks_(trial.tasks) {}

    CheckResults judge() {
        judge_files();
        judge_plugin();
        judge_launch();
        judge_site();
        judge_py_spy();
        on_each_node("kernel-log", &TrialTask::kernel_log, "the kernel's log can be read",
                     warning("kernel-log-closed", "the kernel's log cannot be read, so Xid errors go unseen",
                             "an admin can set kernel.dmesg_restrict=0 in /etc/sysctl.d"));
        judge_agents();
        on_each_node(
            "probe", &TrialTask::probe, "the probe is loaded",
            {.severity = Severity::error,
             .summary = "the probe was not loaded, so collectives go unwatched",
             .next = "install nccl-diag there under a path with no space or colon, and let no task prolog "
                     "replace LD_PRELOAD",
             .cause = "probe-not-loaded"});
        judge_collector();
        judge_tracing();
        judge_open_files();
        return std::move(found_);
    }

  private:
    using Test = std::function<bool(const TrialTask&)>;

    static Finding warning(std::string cause, std::string summary, std::string next) {
        return {.severity = Severity::warning,
                .summary = std::move(summary),
                .next = std::move(next),
                .cause = std::move(cause)};
    }

    void add_check(const char* id, Grade grade, const std::string& text) {
        found_.checks.push_back({id, grade, text});
    }

    void add_fault(const char* id, Finding finding) {
        add_check(id, finding.is_error() ? Grade::failed : Grade::warning, finding.summary);
        found_.findings.push_back(std::move(finding));
    }

    std::vector<std::string> nodes_where(const Test& holds) const {
        std::set<std::string> nodes;
        for (const TrialTask& task : tasks_) {
            if (holds(task)) nodes.insert(task.node);
        }
        return {nodes.begin(), nodes.end()};
    }

    void on_each_node(const char* id, const Test& passes, const std::string& good, Finding bad) {
        bad.hosts = nodes_where(std::not_fn(passes));
        if (tasks_.empty()) return add_check(id, Grade::not_checked, "no task got this far");
        if (bad.hosts.empty())
            return add_check(id, Grade::ok,
                             fmt::format("on {}, {}", compress_hostlist(nodes_where(passes)), good));
        bad.summary = fmt::format("on {}, {}", compress_hostlist(bad.hosts), bad.summary);
        add_fault(id, std::move(bad));
    }

    /// Drops the tasks that failed a check, since the later checks would only repeat that failure.
    void keep_only(const Test& passes) { std::erase_if(tasks_, std::not_fn(passes)); }

    std::string warning_with(std::string_view id) const {
        const auto line = std::ranges::find_if(trial_.warnings,
                                               [&](const std::string& text) { return text.ends_with(id); });
        return line != trial_.warnings.end() ? line->substr(0, line->size() - id.size()) : "";
    }

    void judge_files() {
        if (trial_.missing_files.empty())
            return add_check("files", Grade::ok, "installed in " + trial_.prefix);
        add_fault("files", {.severity = Severity::error,
                            .summary = trial_.missing_files.front() + " is missing or closed to you",
                            .next = "install nccl-diag again, and keep bin, lib and libexec together",
                            .cause = "files-missing"});
    }

    void judge_plugin() {
        if (trial_.slurm.empty()) return add_check("plugin", Grade::not_checked, "Slurm was not tried");
        if (trial_.method == LaunchMethod::plugin)
            return add_check("plugin", Grade::ok, "srun has loaded it (" + trial_.slurm + ")");
        if (!trial_.plugin_error.empty()) {
            return add_fault("plugin", {.severity = Severity::error,
                                        .summary = "srun cannot load the plugin: " + trial_.plugin_error,
                                        .next = "build or install the plugin for " + trial_.slurm +
                                                ", and check its path in plugstack.conf",
                                        .cause = "plugin-refused"});
        }
        const std::string remedy =
            trial_.plugin_installed
                ? fmt::format("add `optional {}` to plugstack.conf", trial_.plugin)
                : "install the plugin for " + trial_.slurm + ", which this installation lacks";
        add_fault("plugin", warning("plugin-absent", "srun has no --nccl-diag, so `nccl-diag run` was tried",
                                    "use `srun nccl-diag run -- COMMAND`; or an admin can " + remedy));
    }

    void judge_launch() {
        if (trial_.launch_problem.empty()) {
            on_each_node("launch", &TrialTask::ran, "a trial step ran",
                         {.severity = Severity::error,
                          .summary = trial_.prefix + "/bin/nccl-diag does not run",
                          .next = "install nccl-diag and its libraries at that path on every node",
                          .cause = "not-installed"});
        } else {
            add_fault("launch",
                      {.severity = Severity::error,
                       .summary = "the trial step did not start: " + trial_.launch_problem,
                       .next = trial_.method == LaunchMethod::local
                                   ? "see what `nccl-diag run -- true` says"
                                   : "name idle nodes with -w or -p, give what srun needs after --, raise "
                                     "--wait, or try this host alone with --local",
                       .cause = "trial-failed"});
        }
        keep_only(&TrialTask::ran);
    }

    void judge_site() {
        const std::string line = warning_with(bad_site_file_id);
        if (line.empty()) return;
        add_fault("site",
                  {.severity = Severity::error,
                   .summary = "nccl-diag " + line,
                   .next = "fix that line, and check the file with `nccl-diag env --no-host --site FILE`",
                   .cause = "bad-site-file"});
    }

    void judge_py_spy() {
        const Test found = [](const TrialTask& task) { return !task.py_spy.empty(); };
        on_each_node("py-spy", found, (tasks_.empty() ? "" : tasks_.front().py_spy) + " runs",
                     warning("py-spy-missing", "py-spy was not found, so stacks may lack Python's frames",
                             "`pip install py-spy` in the job's Python environment, or put it in " +
                                 trial_.prefix + "/libexec/nccl-diag"));
    }

    void judge_agents() {
        const std::string line = warning_with(not_watched_id);
        Finding bad{.severity = Severity::error,
                    .summary = "no agent was started",
                    .next = "check that the site's file has neither enabled=off nor max_mode=off",
                    .cause = "agent-not-started"};
        if (trial_.method == LaunchMethod::plugin)
            bad.next += ", and that plugstack.conf there names the plugin";
        if (!line.empty()) {
            bad.summary += " (" + line + ")";
            bad.next = "fix that";
            if (std::ranges::any_of(tasks_, &TrialTask::agent_missing))
                bad.next += "; all of nccl-diag must be at one path on every node";
        }
        on_each_node("agent", &TrialTask::agent, "an agent started beside the task", bad);
        keep_only(&TrialTask::agent);
    }

    void judge_collector() {
        if (!tasks_.empty() && trial_.collector.empty()) {
            add_fault(
                "collector",
                {.severity = Severity::error,
                 .summary = "the collector did not answer: " + trial_.collector_problem,
                 .next = "check that nccl-diag-collector runs, and that ~/.nccl-diag or /tmp is writable",
                 .cause = "collector-silent"});
            tasks_.clear();
            return;
        }
        const std::string host = trial_.collector.substr(0, trial_.collector.rfind(':'));
        const char* ports = trial_.method == LaunchMethod::plugin
                                ? "within SrunPortRange, or on any port if that is not set"
                                : "on ports 61000 to 65499; without a shared home folder, "
                                  "also set NCCL_DIAG_SECRET";
        on_each_node("collector", &TrialTask::reached, "the agent reached " + trial_.collector,
                     {.severity = Severity::error,
                      .summary = "the agent did not reach the collector at " + trial_.collector,
                      .next = trial_.method == LaunchMethod::local
                                  ? "allow TCP connections on the loopback interface"
                                  : fmt::format("allow TCP connections from there to {} {}", host, ports),
                      .cause = "collector-unreachable"});
        keep_only(&TrialTask::reached);
    }

    void judge_tracing() {
        const auto untraced = std::ranges::find(tasks_, false, &TrialTask::traced);
        const std::string why = untraced != tasks_.end() ? untraced->tracing_problem : "";
        on_each_node("tracing", &TrialTask::traced, "the task's stack was taken",
                     {.severity = Severity::error,
                      .summary = "the task's stack could not be taken",
                      .next = why.empty() ? "none came in time: look at the node's load, and try again" : why,
                      .cause = "no-stacks"});
    }

    void judge_open_files() {
        if (trial_.method != LaunchMethod::plugin) return;
        const std::string text =
            fmt::format("the collector may open {} files, one for each task", trial_.open_files);
        if (trial_.open_files >= ample_open_files) return add_check("open-files", Grade::ok, text);
        add_fault("open-files",
                  warning("few-open-files", text,
                          "raise the hard limit, nofile in /etc/security/limits.conf, above the "
                          "largest step's number of tasks"));
    }

    const TrialResult& trial_;
    std::vector<TrialTask> tasks_;
    CheckResults found_;
};

}  // namespace

CheckResults judge_trial(const TrialResult& trial) {
    return TrialJudge(trial).judge();
}

}  // namespace nccl_diag::health
