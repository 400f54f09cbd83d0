#include <csignal>
#include <utility>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

void saw_worker(ParseState& parsed, int pid) {
    parsed.spawns_workers = true;
    if (pid != 0 && parsed.worker_pids.size() < max_logged_ranks) parsed.worker_pids.insert(pid);
}

void read_worker_failed(LogLine& line, const Groups& groups) {
    const int pid = groups.number(3).value_or(0);
    saw_worker(line.parsed, pid);
    line.state.launcher_ended = true;
    note_end(line, groups.number(1).value_or(0),
             {.stream = line.labels.stream, .local_rank = groups.number(2), .pid = pid});
}

/// The last of the lines on one worker in torchrun's summary, whose "Root Cause" is only the first seen.
void read_summary_exit(LogLine& line, const Groups& groups) {
    LineLabels subject = std::exchange(line.stream().subject, {});
    subject.stream = line.labels.stream;
    subject.pid = groups.number(2).value_or(0);
    saw_worker(line.parsed, subject.pid);
    if (!subject.host.empty())
        subject.process = line.parsed.process_index(subject.host, subject.pid, line.number);
    if (subject.process >= 0) {
        LoggedProcess& logged = line.parsed.processes[subject.process];
        logged.rank = subject.rank;
        logged.local_rank = subject.local_rank;
        logged.last_line = std::max(logged.last_line, line.number);
        if (logged.stream < 0) line.parsed.join(subject.process, subject.stream);
    }
    note_end(line, groups.number(1).value_or(0), subject);
}

void read_launcher_cancel(LogLine& line, const Groups& groups) {
    saw_worker(line.parsed, groups.number(1).value_or(0));
    add_cancel(line, cancelled_by_launcher);
}

int signal_called(std::string_view name) {
    constexpr std::array<std::pair<std::string_view, int>, 8> names{{{"SIGKILL", SIGKILL},
                                                                     {"SIGTERM", SIGTERM},
                                                                     {"SIGINT", SIGINT},
                                                                     {"SIGHUP", SIGHUP},
                                                                     {"SIGSEGV", SIGSEGV},
                                                                     {"SIGABRT", SIGABRT},
                                                                     {"SIGBUS", SIGBUS},
                                                                     {"SIGFPE", SIGFPE}}};
    const auto found = std::ranges::find(names, name, [](const auto& entry) { return entry.first; });
    return found == names.end() ? 0 : found->second;
}

/// The launcher itself was signalled. It gives the signal's number or its name.
void read_launcher_signal(LogLine& line, const Groups& groups) {
    const int signal = groups.number(1).value_or(signal_called(groups[1]));
    line.state.launcher_ended = true;
    add_cancel(line, cancelled_from_outside, ending_by_signal(signal).value_or(Reason::terminated));
}

/// DeepSpeed's launcher reports on each worker, and the job has succeeded once all that it started have.
void read_worker_succeeded(LogLine& line, const Groups& groups) {
    line.state.spawned.erase(groups.number(1).value_or(0));
    line.state.launcher_ended = line.state.spawned.empty();
    if (line.state.spawned.empty()) note_finish<said_by_launcher>(line, groups);
}

void read_spawned_end(LogLine& line, const Groups& groups) {
    saw_worker(line.parsed, 0);
    note_end(line, groups.number(3).value_or(-signal_called(groups[2])),
             {.stream = line.labels.stream, .local_rank = groups.number(1)});
}

/// A requeued job may append to its old output.
void read_start(LogLine& line) {
    note_program(line);
    if (std::exchange(line.state.cancelled, false)) line.parsed.mark_restart(line.number);
}

/// A script may run its launcher again. All nodes' launchers have begun before any worker can end.
void read_launcher_start(LogLine& line, const Groups&) {
    if (std::exchange(line.state.launcher_ended, false)) {
        line.state.cancelled = true;
        line.state.spawned.clear();
    }
    read_start(line);
    saw_worker(line.parsed, 0);
}

/// Only one process of a job prints such a line, so after an uncaught exception it begins another run.
void read_program_start(LogLine& line, const Groups&) {
    if (std::exchange(line.state.program_ended, false)) line.state.cancelled = true;
    read_start(line);
}

void read_announced_rank(LogLine& line, const Groups& groups) {
    read_start(line);
    line.parsed.saw_rank(groups.number(1).value_or(-1));
    line.parsed.saw_world(groups.number(2).value_or(0));
}

}  // namespace

std::string host_named(std::string_view text) {
    return std::string(short_host(text).substr(0, 64));
}

void note_end(const LogLine& line, int code, LineLabels labels) {
    line.parsed.mark_break(line.number);
    if (const auto ending = ending_by_signal(-code)) return add_cancel(line, cancelled_by_launcher, ending);
    if (code == 0 || code < -NSIG) return;
    if (is_passed_on_request(code) || line.state.forced.contains({labels.stream, labels.pid})) return;
    line.add_event({.kind = code < 0 ? FaultKind::killed : FaultKind::exited, .code = std::abs(code)},
                   std::move(labels));
}

std::optional<Reason> ending_by_signal(int signal) {
    if (signal == SIGHUP) return Reason::terminal_closed;
    if (signal == SIGINT) return Reason::interrupted;
    return signal == SIGTERM ? std::optional(Reason::terminated) : std::nullopt;
}

constinit const LineRules launcher_rules = {
    {R"(failed \(exitcode: (-?\d+)\) local_rank: (\d+) \(pid: (\d+)\))", read_worker_failed},
    {R"(^\s*host +: (\S+)$)",
     [](LogLine& line, const Groups& groups) { line.stream().subject = {.host = host_named(groups[1])}; }},
    {R"(^\s*rank +: (\d+) \(local_rank: (\d+)\))",
     [](LogLine& line, const Groups& groups) {
         if (groups.number(1) < max_logged_ranks) line.stream().subject.rank = groups.number(1);
         line.stream().subject.local_rank = groups.number(2);
     }},
    {R"(^\s*exitcode +: (-?\d+) \(pid: (\d+)\))", read_summary_exit},
    {R"((?:Sending process|Killing subprocess) (\d+)(?: closing signal|$))", read_launcher_cancel},
    {R"(Unable to shutdown process (\d+) via )",
     [](LogLine& line, const Groups& groups) {
         if (line.state.forced.size() < max_logged_ranks)
             line.state.forced.emplace(line.labels.stream, groups.number(1).value_or(0));
     }},
    {R"(will restart worker group)",
     [](LogLine& line, const Groups&) { line.parsed.mark_restart(line.number); }},
    // A rank may tell of the job's SIGTERM before the launcher does.
    {R"(DataLoader worker \(pid \d+\) is killed by signal: Terminated|SIGTERMException|KeyboardInterrupt: terminated|Received SIGTERM|SIGTERM received|\[exiting program after receiving SIGTERM)",
     note_cancel<Reason::terminated, cancelled_by_launcher>},
    {R"(^INFO: +Shutting down$)", note_cancel<Reason::server_stopped, cancelled_by_launcher>},
    {R"((?:Engine core|Worker) proc \S+ died unexpectedly)", note_event<FaultKind::peer_closed>},
    {R"(^nohup: ignoring input|Started a local Ray instance)", read_program_start},
    {R"(Received (?:Signals\.)?(\w*) ?death signal)", read_launcher_signal},
    {R"(SignalException: Process \d+ got signal: (\d+))", read_launcher_signal},
    {R"(CalledProcessError: Command .*python.* died with <Signals\.\w+: (\d+)>)",
     [](LogLine& line, const Groups& groups) {
         note_end(line, -groups.number(1).value_or(0), {.stream = line.labels.stream});
     }},
    {R"(Main process received (\w+), exiting)", read_launcher_signal},
    {R"(^\s*KeyboardInterrupt|^\^C|Detected KeyboardInterrupt)", note_cancel<Reason::interrupted>},
    {R"(\[launch\.py:\d+:main\] process (\d+) spawned with command)",
     [](LogLine& line, const Groups& groups) {
         saw_worker(line.parsed, groups.number(1).value_or(0));
         if (line.state.spawned.size() < max_logged_ranks)
             line.state.spawned.insert(groups.number(1).value_or(0));
     }},
    {R"(\[launch\.py:\d+:main\] Process (\d+) exits successfully)", read_worker_succeeded},
    {R"(worker group successfully finished)",
     [](LogLine& line, const Groups& groups) {
         line.state.launcher_ended = true;
         note_finish<said_by_launcher>(line, groups);
     }},
    {R"(Job '[^']+' succeeded)", note_finish<said_by_launcher>},
    {R"(rocess (\d+) terminated with (?:signal (\w+)|exit code (\d+)))", read_spawned_end},
    {R"(-- Process (\d+) terminated with the following error)",
     [](LogLine& line, const Groups& groups) {
         saw_worker(line.parsed, 0);
         line.stream().subject = {.local_rank = groups.number(1)};
     }},
    {R"(\[launch\.py:\d+:sigkill_handler\].* exits with return code = (-?\d+))",
     [](LogLine& line, const Groups& groups) {
         saw_worker(line.parsed, 0);
         line.state.launcher_ended = true;
         note_end(line, groups.number(1).value_or(0), {.stream = line.labels.stream});
     }},
    {R"(\[rank: (\d+)\] Child process with PID (\d+) terminated with code (-?\d+))",
     [](LogLine& line, const Groups& groups) {
         saw_worker(line.parsed, groups.number(2).value_or(0));
         if (groups.number(1) < max_logged_ranks)
             note_end(line, groups.number(3).value_or(0), {.rank = groups.number(1)});
     }},
    {R"(^Fatal Python error: (Segmentation fault|Bus error))",
     [](LogLine& line, const Groups& groups) {
         note_end(line, groups[1] == "Bus error" ? -SIGBUS : -SIGSEGV, line.labels);
     }},
    {R"(nitializing (?:distributed|ddp|deepspeed distributed): GLOBAL_RANK: (\d+), MEMBER: \d+/(\d+))",
     read_announced_rank},
    {R"(Setting OMP_NUM_THREADS environment variable for each process|Starting elastic_operator with launch configs|\[runner\.py:\d+:main\] cmd = )",
     read_launcher_start},
    {R"(killed due to the node running low on memory|Reason: +OOMKilled)",
     [](LogLine& line, const Groups&) { line.add_event({.kind = FaultKind::out_of_memory}, {}); }},
    {R"(ProcessGroupNCCL initialization options: size: (\d+), global rank: \d+)",
     [](LogLine& line, const Groups& groups) { line.parsed.saw_world(groups.number(1).value_or(0)); }},
};

}  // namespace nccl_diag::logs
