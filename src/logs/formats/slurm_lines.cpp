#include <csignal>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

/// The parts of a heterogeneous job have ids of their own, and are cancelled within a few lines.
constexpr std::uint64_t max_lines_of_one_end = 8;

/// srun gives strsignal()'s words.
constexpr std::pair<std::string_view, int> signal_words[] = {{"Killed", SIGKILL},
                                                             {"Segmentation fault", SIGSEGV},
                                                             {"Aborted", SIGABRT},
                                                             {"Bus error", SIGBUS},
                                                             {"Illegal instruction", SIGILL},
                                                             {"Floating point exception", SIGFPE},
                                                             {"Trace/breakpoint trap", SIGTRAP}};

std::optional<FaultEvent> end_described(std::string_view words) {
    if (words.starts_with("Out Of Memory")) return FaultEvent{.kind = FaultKind::out_of_memory};
    if (has(words, "ode failure")) return FaultEvent{.kind = FaultKind::node_failed};
    if (const auto status = leading_int(after(words, "exit code ")); status && !is_passed_on_request(*status))
        return FaultEvent{.kind = FaultKind::exited, .code = *status};
    for (const auto& [start, number] : signal_words) {
        if (words.starts_with(start)) return FaultEvent{.kind = FaultKind::killed, .code = number};
    }
    return std::nullopt;
}

void read_task_ends(LogLine& line, const Groups& groups) {
    line.parsed.mark_break(line.number);
    const auto end = end_described(groups[3]);
    // The tasks of several nodes are not listed node by node.
    const bool one_node = !has_any(groups[1], {"[", ","});
    for (const int task : numbers_in(groups[2])) {
        std::string& node = line.parsed.node_of_task[task];
        if (one_node) node = groups[1].substr(0, 64);
        if (end) line.add_event(*end, {.task = task});
    }
    if (groups[3].starts_with("Terminated"))
        add_cancel(line, cancelled_by_slurm_after_failure, Reason::terminated);
}

void read_step_id(ParseState& parsed, std::string_view id) {
    if (parsed.job_ids.size() < 8) parsed.job_ids.emplace(until(id, ".").substr(0, 32));
    if (leading_int(after(id, ".")) || !parsed.step.starts_with(until(id, ".")))
        parsed.step = id.substr(0, 32);
}

/// By the words with which Slurm, PBS or LSF gives its reason.
Reason ending_described(std::string_view words) {
    if (has_any(words, {"TIME LIMIT", "TIMEOUT", "DEADLINE", "walltime", "RUNLIMIT"}))
        return Reason::time_limit;
    if (has(words, "PREEMPT")) return Reason::preempted;
    return has(words, "REQUEUE") ? Reason::requeued : Reason::cancelled;
}

/// The state in which Slurm has left a job, from `scontrol show job`, `sacct` or an epilogue's `seff`.
void read_job_state(LogLine& line, const Groups& groups) {
    const std::string_view state = groups[1];
    std::string_view end = after(line.text, "EndTime=");
    const std::optional<Seconds> time = take_stamp(end);
    if (state == "COMPLETED")
        return line.hold_event(
            {.kind = FaultKind::finished, .reason = Reason::job_completed, .code = said_by_trainer});
    if (state == "OUT_OF_MEMORY") return line.add_event({.kind = FaultKind::out_of_memory}, {});
    if (state == "NODE_FAIL") return line.add_event({.kind = FaultKind::node_failed}, {});
    if (state != "FAILED")
        return line.add_event({.kind = FaultKind::cancelled, .reason = ending_described(state), .time = time},
                              {});
    // "ExitCode=1:0" has the status of the job's script, and then its signal.
    const std::string_view code = after(line.text, has(line.text, "ExitCode=") ? "ExitCode=" : "exit code ");
    const int signal = leading_int(after(until(code, " "), ":")).value_or(0);
    if (const auto ending = ending_by_signal(signal)) return add_cancel(line, cancelled_by_launcher, ending);
    line.add_event({.kind = signal != 0 ? FaultKind::killed : FaultKind::exited,
                    .inconclusive = true,
                    .code = signal != 0 ? signal : leading_int(code).value_or(1)},
                   {});
}

void read_cancel(LogLine& line, const Groups& groups) {
    read_step_id(line.parsed, groups[1]);
    line.parsed.mark_break(line.number);
    // Jobs that append to one file follow each other.
    const std::string job(until(groups[1], ".+"));
    if (line.state.cancelled && job != line.state.cancelled_job && !line.state.cancelled_job.empty() &&
        line.number > line.state.cancelled_at + max_lines_of_one_end)
        line.parsed.mark_restart(line.state.cancelled_at + max_lines_of_one_end);
    line.state.cancelled_job = job;
    line.state.cancelled_at = line.number;
    line.state.cancelled = true;
    Prefixes stamp;
    std::string_view when = groups[2];
    take_prefixes(when, stamp);
    if (stamp.time) line.parsed.saw_time(*stamp.time);
    // The node that it names is the job's first, not the one that failed.
    if (has(groups[2], "NODE FAILURE")) line.add_event({.kind = FaultKind::node_failed}, {});
    const bool follows_failure = has(groups[2], " FAILURE");
    line.add_event({.kind = FaultKind::cancelled,
                    .reason = follows_failure ? std::nullopt : std::optional(ending_described(groups[2])),
                    .time = stamp.time},
                   {});
}

void read_oom_event(LogLine& line, const Groups& groups) {
    read_step_id(line.parsed, groups[1]);
    // It bears the label of the node's first task, whichever was killed.
    const std::string_view node = until(after(line.text, "slurmstepd-"), ":");
    line.add_event({.kind = FaultKind::out_of_memory}, {.host = std::string(node.substr(0, 64))});
}

void read_shell_report(LogLine& line, const Groups& groups) {
    // Scripts run these beside the program, and kill them when it is done.
    const std::string_view command = after(line.text, groups[2]);
    if (has_any(command, {"-smi ", " dcgmi ", " tail ", " sleep ", " watch ", " tensorboard "})) return;
    LineLabels labels = line.labels;
    labels.pid = groups.number(1).value_or(0);
    if (const auto end = end_described(groups[2])) line.add_event(*end, labels);
}

}  // namespace

std::vector<int> numbers_in(std::string_view list) {
    std::vector<int> numbers;
    for (; !list.empty() && numbers.size() < max_logged_ranks; list = after(list, ",")) {
        const std::string_view range = trimmed(until(list, ","));
        const int first = leading_int(range).value_or(-1);
        const int last = std::min(leading_int(after(range, "-")).value_or(first), max_logged_ranks - 1);
        for (int number = first; first >= 0 && number <= last; ++number) {
            numbers.push_back(number);
        }
    }
    return numbers;
}

constinit const LineRules slurm_rules = {
    {R"(srun: error: (\S+): tasks? ([\d,-]+): (.+))", read_task_ends},
    {R"(\*\*\* (?:STEP|JOB) (\d[\w.+]*) ON \S+ CANCELLED AT (.*))", read_cancel},
    {R"(Detected \d+ oom.kill event\S* in (?:StepId=|step )(\d+(?:\.\w+)?))", read_oom_event},
    {R"(srun: (?:error: )?Node failure on ([\w.-]+))",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::node_failed}, {.host = std::string(groups[1].substr(0, 64))});
     }},
    {R"(srun: (?:Force Terminated|Terminating) (?:StepId=|job step )(\d[\w.+]*))",
     [](LogLine& line, const Groups& groups) {
         read_step_id(line.parsed, groups[1]);
         add_cancel(line, cancelled_by_slurm_after_failure);
     }},
    {R"(srun: sending Ctrl-C)", note_cancel<Reason::interrupted>},
    {R"(srun: (?:Job step aborted|forcing job termination|got SIGCONT))", note_cancel<Reason::terminated>},
    {R"(Job \d+ has exceeded its time limit and its allocation has been revoked)",
     note_cancel<Reason::time_limit>},
    {R"((?:^\s*|Job)State(?:=| *: +)(COMPLETED|FAILED|CANCELLED|TIMEOUT|DEADLINE|PREEMPTED|NODE_FAIL|OUT_OF_MEMORY)\b)",
     read_job_state},
    {R"(PBS: job killed: v?mem |has exceeded memory allocation|[Ee]xceeded (?:job|step) memory limit|^TERM_MEMLIMIT: )",
     [](LogLine& line, const Groups&) { line.add_event({.kind = FaultKind::out_of_memory}, {}); }},
    {R"(PBS: job killed: |^TERM_(?:RUNLIMIT|PREEMPT|OWNER|ADMIN): )",
     [](LogLine& line, const Groups&) {
         add_cancel(line, cancelled_from_outside, ending_described(line.text));
     }},
    {R"(srun: job (\d+) has been allocated)",
     [](LogLine& line, const Groups& groups) { read_step_id(line.parsed, groups[1]); }},
    {R"(: line \d+: +(\d+) (Killed|Segmentation fault|Bus error|Aborted|Illegal instruction))",
     read_shell_report},
    {R"(^()(Killed|Segmentation fault|Bus error)(?: \(core dumped\))?$)", read_shell_report},
};

}  // namespace nccl_diag::logs
