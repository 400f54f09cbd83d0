#include <sys/stat.h>

#include "agent/delta.h"
#include "agent/options.h"
#include "agent/process_log.h"
#include "agent/report_schedule.h"
#include "agent/task_monitor.h"
#include "started.h"
#include "testing.h"
#include "util/host_name.h"

using namespace nccl_diag;

namespace {

void append(const std::string& path, const std::string& text) {
    std::ofstream(path, std::ios::app) << text;
}

std::string logged(int pid, const std::string& rest) {
    const std::string host = this_host_name();
    return host.substr(0, host.find('.')) + ":" + std::to_string(pid) + ":1 [0] " + rest + "\n";
}

}  // namespace

TEST_CASE("a delta holds only what is new") {
    Process process{
        .pid = 5, .communicators = {{.serial = 1}, {.serial = 2}}, .environment = {{"NCCL_ALGO", "Ring"}}};
    process.communicators[1].calls.history = History{.recent = {0}};
    process.log.tail = {"line"};
    const Stacks stacks{.taken_at = {3}};
    Delta delta;
    const auto changes = [&](const std::optional<Stacks>& taken) {
        Update update;
        delta.add(process, taken, update);
        return update;
    };
    CHECK((changes({}).task.processes == std::vector{process}));
    CHECK(changes({}).task.processes.empty());
    CHECK(changes({}).progress.empty());

    process.communicators[1].in_call = true;
    CHECK((
        changes(stacks).task.processes ==
        std::vector{Process{.pid = 5, .communicators = {{.serial = 2, .in_call = true}}, .stacks = stacks}}));
    CHECK(changes(stacks).task.processes.empty());

    process.communicators[0].started = 7;
    const Update counted = changes(stacks);
    CHECK(counted.task.processes.empty());
    CHECK(counted.progress.at(0).communicators.size() == 1);

    process.started_at = {9};
    CHECK((changes({}).task.processes == std::vector{process}));
}

TEST_CASE("the larger the step, the rarer the reports, but the end of a wait is told at once") {
    const auto reports_in_a_minute = [](int tasks, int ranks) {
        ReportSchedule schedule(tasks);
        int reports = 0;
        for (int beat = 1; beat <= 120; ++beat) {
            const Moment now{beat * heartbeat_period};
            schedule.note(ranks, now);
            if (!schedule.is_due(now)) continue;
            schedule.reported(now);
            ++reports;
        }
        return reports;
    };
    CHECK(reports_in_a_minute(1024, 1) == 120);
    CHECK(reports_in_a_minute(512, 8) == 60);
    CHECK(reports_in_a_minute(12'500, 8) == 30);

    ReportSchedule schedule(100'000);
    schedule.note(1, {10});
    schedule.reported({20});
    CHECK(!schedule.is_due({20.5}));
    schedule.note(1, {20.4});
    CHECK(schedule.is_due({20.5}));
}

TEST_CASE("a log is followed in whole, bounded lines, and from the start when it is begun again") {
    const TempFolder folder;
    const std::string path = folder.path() + "/log", first = logged(getpid(), "NCCL INFO one");
    ProcessLog log(getpid());
    log.follow(path);
    const auto last_line = [&] {
        Process process;
        do {
            log.read_file();
        } while (log.behind());
        log.absorb(process, {});
        return log.tail().empty() ? "" : log.tail().back();
    };
    CHECK(last_line().empty());
    append(path, first + "tw");
    CHECK(last_line() + "\n" == first);
    append(path, "o\n");
    CHECK(last_line() == "two");
    append(path, std::string(900'000, 'x') + "\n");
    CHECK(last_line() == std::string(400, 'x'));
    folder.write("log", "new\n");
    CHECK(last_line() == "new");

    REQUIRE(mkfifo((folder.path() + "/fifo").c_str(), 0600) == 0);
    CHECK(LogFile(folder.path() + "/fifo").read().bytes.empty());
}

TEST_CASE("a user's log that other processes write too is given up") {
    const TempFolder folder;
    const std::string path = folder.write("log", logged(1, "NCCL INFO Using network Old"));
    ProcessLog log(getpid());
    log.follow(path);
    Process process;
    const auto network_after = [&](int pid, const std::string& network) {
        append(path, logged(pid, "NCCL INFO Using network " + network));
        log.read_file();
        log.absorb(process, {});
        return process.log.network;
    };
    CHECK(network_after(getpid(), "IB") == "IB");
    CHECK(network_after(1, "Other") == "IB");
    CHECK(network_after(getpid(), "Socket") == "IB");
}

TEST_CASE("the OOM killer is blamed only for a SIGKILL at which its count rose") {
    const auto [signal, kills_while_well, out_of_memory] =
        GENERATE(std::tuple(SIGKILL, 0, true), std::tuple(SIGKILL, 1, false), std::tuple(SIGTERM, 0, false));
    const Started program({"sleep", "600"}, [] { std::signal(SIGTERM, SIG_DFL); });
    WatchedProcess watched({}, program.pid(), {}, 0);
    REQUIRE(eventually(
        [&] { return ProcessTable().stat(program.pid()).value_or(ProcessStat{}).name == "sleep"; }));
    watched.read_state({}, kills_while_well, false);
    watched.read_state({}, kills_while_well, false);
    kill(program.pid(), signal);
    REQUIRE(wait_until(watched.pidfd(), POLLIN, monotonic_seconds() + 20));
    CHECK(watched.read_state({4}, 1, false));
    CHECK(watched.process.exit == Exit{.at = {4}, .signal = signal, .out_of_memory = out_of_memory});
}

TEST_CASE("the log of a task that exited before it was looked at is still read") {
    const TempFolder folder;
    Started program({"true"});
    REQUIRE(eventually([&] { return program.reap().has_value(); }));
    append(folder.path() + "/log", logged(program.pid(), "NCCL INFO Using network IB"));
    setenv("NCCL_DEBUG_FILE", (folder.path() + "/log").c_str(), 1);
    WatchedProcess watched({.task_pid = program.pid()}, program.pid(), {}, 0);
    watched.set_wait_status(0, {}, 0);
    watched.refresh({}, false);
    unsetenv("NCCL_DEBUG_FILE");
    CHECK(watched.process.log.network == "IB");
}

TEST_CASE("troubled connections come first, and there is one established for each peer") {
    std::vector<Connection> all;
    for (int port = 1; port <= 500; ++port) {
        all.push_back({ConnectionState::established, "a", port, port % 2 == 0 ? "b" : "c", port});
        all.push_back({ConnectionState::listening, "a", port});
    }
    all.push_back({ConnectionState::unanswered, "a", 1, "d", 2});
    const std::vector<Connection> relevant = relevant_connections(all);
    CHECK(relevant.front() == all.back());
    CHECK(relevant.size() == 1 + 32 + 2);
}

TEST_CASE("a bad command line is refused by name") {
    const auto refusal = [](const std::vector<std::string>& arguments) -> std::string {
        try {
            return parse_agent_options(arguments).step;
        } catch (const std::invalid_argument& error) {
            return error.what();
        }
    };
    CHECK(refusal({}) == "--task-pid is required");
    CHECK(refusal({"--task-pid"}) == "--task-pid needs a value");
    CHECK(refusal({"--task-pid", "-1"}) == "--task-pid needs a number from 1 up, not '-1'");
}
