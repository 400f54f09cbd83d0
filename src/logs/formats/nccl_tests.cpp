#include <utility>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

void read_device_line(LogLine& line, const Groups& groups) {
    const int rank = groups.number(1).value_or(0);
    const int index =
        line.parsed.process_index(short_host(groups[3]), groups.number(2).value_or(0), line.number);
    if (index < 0 || rank >= max_logged_ranks) return;
    line.parsed.saw_world(rank + 1);
    LoggedProcess& logged = line.parsed.processes[index];
    if (!logged.rank) logged.rank = rank;
}

/// The event carries its line's number, so that a second test's event is not dropped as a repeat.
void add_test_event(LogLine& line, FaultKind kind) {
    line.add_event({.kind = kind, .total = static_cast<std::int64_t>(line.number)}, {});
}

void read_table_head(LogLine& line, const Groups&) {
    const std::size_t before = line.parsed.events.size();
    add_test_event(line, FaultKind::test_began);
    if (line.parsed.events.size() > before) line.state.test_event = before;
}

void read_test_failure(LogLine& line, const Groups& groups) {
    if (groups[1] == "NCCL") return note_nccl_failure(line, groups);
    add_cuda_error(line, groups[2], FaultKind::cuda_failed);
}

}  // namespace

void note_program(const LogLine& line) {
    if (const auto passed = std::exchange(line.state.test_passed_at, 0)) line.parsed.mark_restart(passed + 1);
}

constinit const LineRules nccl_test_rules = {
    {R"(# +Rank +(\d+) (?:Group +\d+ )?Pid +(\d+) on +(\S+) device)", read_device_line},
    {R"(# nThread \d+ nGpus)", [](LogLine& line, const Groups&) { line.parsed.mark_break(line.number); }},
    {R"(# +size +count +type)", read_table_head},
    {R"(^ *\d+ +\d+ +[a-z]\w+ .* \d+\.\d\d +\d+\.\d\d )",
     [](LogLine& line, const Groups&) {
         if (line.state.test_event) ++line.parsed.events[*line.state.test_event].event.code;
         line.state.output.add_step(line.text, line.number, line.time);
     }},
    {R"(# Out of bounds values : \d+ (OK|FAILED))",
     [](LogLine& line, const Groups& groups) {
         line.parsed.mark_break(line.number);
         line.state.test_passed_at = groups[1] == "OK" ? line.number : 0;
         add_test_event(line, groups[1] == "OK" ? FaultKind::test_passed : FaultKind::test_wrong);
     }},
    {R"(Test (NCCL|CUDA|HIP) failure \S+(.*))", read_test_failure},
    {R"(Test timeout \((\d+)s\))",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::timed_out, .code = groups.number(1).value_or(0)});
     }},
};

}  // namespace nccl_diag::logs
