#include <utility>

#include "logs/formats/reading.h"

// How MPI's libraries, its launchers and Slurm's PMIx plugin report the end of a rank.
namespace nccl_diag::logs {
namespace {

void read_mpi_end(LogLine& line, std::optional<int> rank, std::string_view host, int pid, int code) {
    line.parsed.tasks_are_mpi = true;
    if (rank >= max_logged_ranks) return;
    note_end(line, code, {.task = rank, .pid = pid, .host = host_named(host)});
}

/// Open MPI's and UCX's handlers.
void read_caught_signal(LogLine& line, const Groups& groups) {
    note_end(line, -groups.number(3).value_or(0),
             {.stream = line.labels.stream,
              .process = line.parsed.process_index(short_host(groups[1]), groups.number(2).value_or(0),
                                                   line.number)});
}

/// The end of a rank that makes Slurm kill the whole step. srun then prints what it would after `scancel`,
/// and often reports this rank as killed with the others, so only this line shows where the end began.
PendingEvent end_of_step(const LogLine& line, Reason reason, LineLabels labels) {
    line.parsed.tasks_are_mpi = true;
    line.parsed.mark_break(line.number);
    if (labels.task >= max_logged_ranks) labels.task.reset();
    return {line.completed({.kind = FaultKind::exited, .reason = reason}), std::move(labels)};
}

/// `rank` counts within `communicator`, so only in MPI_COMM_WORLD is it the number of a task.
PendingEvent abort_by(const LogLine& line, std::optional<int> rank, std::string_view communicator) {
    return end_of_step(line, Reason::mpi_aborted,
                       communicator == "MPI_COMM_WORLD" ? LineLabels{.task = rank} : line.labels);
}

/// Some programs end a good run with MPI_Abort and the error code 0.
void add_abort(const LogLine& line, std::optional<PendingEvent> abort, std::string_view error_code) {
    if (abort && error_code != "0") line.parsed.add_event(std::move(*abort));
}

void read_lost_client(LogLine& line, const Groups& groups) {
    line.parsed.add_event(end_of_step(line, Reason::mpi_not_finalized,
                                      {.task = groups.number(2), .host = host_named(groups[1])}));
}

}  // namespace

constinit const LineRules mpi_rules = {
    {R"(noticed that process rank (\d+) with PID (\d+) on node (\S+) exited on(?: signal (\d+))?)",
     [](LogLine& line, const Groups& groups) {
         // The report wraps before the signal when the node's name is long.
         line.stream().subject = {.task = groups.number(1), .host = host_named(groups[3])};
         read_mpi_end(line, groups.number(1), groups[3], groups.number(2).value_or(0),
                      -groups.number(4).value_or(0));
     }},
    {R"(^signal (\d+) \()",
     [](LogLine& line, const Groups& groups) {
         const LineLabels subject = std::exchange(line.stream().subject, {});
         if (subject.task) read_mpi_end(line, subject.task, subject.host, 0, -groups.number(1).value_or(0));
     }},
    {R"(^\s*Process name: +\[\S+,(\d+)\])",
     [](LogLine& line, const Groups& groups) { line.stream().subject = {.task = groups.number(1)}; }},
    {R"(^\s*Exit code: +(\d+))",
     [](LogLine& line, const Groups& groups) {
         const LineLabels subject = std::exchange(line.stream().subject, {});
         if (subject.task) read_mpi_end(line, subject.task, {}, 0, groups.number(1).value_or(0));
     }},
    {R"(Primary job +terminated normally, but)",
     [](LogLine& line, const Groups&) { add_cancel(line, cancelled_by_launcher); }},
    {R"(^(?:(\S+): )?rank (\d+) (?:died from signal (\d+)|exited with code (\d+)))",
     [](LogLine& line, const Groups& groups) {
         const std::string host = groups[1].empty() ? line.stream().host : host_named(groups[1]);
         read_mpi_end(line, groups.number(2), host, 0,
                      groups.number(4).value_or(-groups.number(3).value_or(0)));
     }},
    {R"(^\s*Remote daemon: \S+ on node (\S+))",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::node_failed}, {.host = host_named(groups[1])});
     }},
    {R"(\[([\w.-]+) *: *(\d+) *(?::\d+:\d+)?\] (?:Caught signal |Signal: [\w ]+\()(\d+))",
     read_caught_signal},
    {R"(MPI_ABORT was invoked on rank (\d+) in communicator (\S+))",
     [](LogLine& line, const Groups& groups) {
         line.state.mpi_abort = abort_by(line, groups.number(1), groups[2]);
     }},
    {R"(^\s*(?:with errorcode|Errorcode:) (-?\d+))",
     [](LogLine& line, const Groups& groups) {
         add_abort(line, std::exchange(line.state.mpi_abort, {}), groups[1]);
     }},
    {R"(application called MPI_Abort\(([^,]+), (-?\d+)\) - process (\d+))",
     [](LogLine& line, const Groups& groups) {
         add_abort(line, abort_by(line, groups.number(3), groups[1]), groups[2]);
     }},
    // Slurm calls this handler for any event of PMIx's. These two statuses say that a client has gone.
    {R"(([\w.-]+) \[\d+\].* Error handler invoked: status = -(?:25|61)\b(?:, source = \[slurm\.pmix\.[\d.]+:(\d+)\])?)",
     read_lost_client},
};

}  // namespace nccl_diag::logs
