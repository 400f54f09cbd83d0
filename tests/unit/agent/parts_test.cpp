#include <sys/stat.h>

#include "agent/activity.h"
#include "agent/delta.h"
#include "agent/devices.h"
#include "agent/options.h"
#include "agent/pace.h"
#include "agent/process_log.h"
#include "agent/survey.h"
#include "posix/host_name.h"
#include "started.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

/// Feeds a meter twice a second, with the totals that `fill` gives for each time.
void sample(ActivityMeter& meter, int from, int to, const std::function<void(UsageSample&, Seconds)>& fill) {
    for (int half = from * 2; half <= to * 2; ++half) {
        UsageSample usage{.at = {half / 2.0}};
        fill(usage, usage.at.seconds);
        for (const auto& [tid, cpu] : usage.thread_cpu) {
            usage.cpu += cpu;
        }
        meter.add(usage);
    }
}

Activity after_ten_seconds(const std::function<void(UsageSample&, Seconds)>& fill) {
    ActivityMeter meter;
    sample(meter, 0, 10, fill);
    return meter.activity().value_or(Activity{});
}

std::optional<Moment> computed_at(const ActivityMeter& meter) {
    return meter.activity().value_or(Activity{}).computed_at;
}

Stacks thread_in(int tid, const std::string& function, bool busy = true, bool moved = false) {
    return {.threads = {{.tid = tid, .busy = busy, .moved = moved, .frames = {{.function = function}}}}};
}

void append(const std::string& path, const std::string& text) {
    std::ofstream(path, std::ios::app) << text;
}

std::string logged(int pid, const std::string& rest) {
    const std::string host = this_host_name();
    return host.substr(0, host.find('.')) + ":" + std::to_string(pid) + ":1 [0] " + rest + "\n";
}

}  // namespace

TEST_CASE("background noise is not work") {
    const Activity activity = after_ten_seconds([](UsageSample& usage, Seconds time) {
        usage.thread_cpu = {{1, 5 + 0.006 * time}, {2, time > 4 ? 0.03 : 0}, {3, time}};
        usage.service_threads = {3};
        usage.children_cpu = 0.01 * time;
        usage.file_bytes = 200 * time;
        usage.verbs_bytes = 50'000 * time;
        for (int peer = 0; peer < 1000; ++peer) {
            usage.socket_bytes[peer] = 60 * time;
        }
    });
    CHECK(activity == Activity{.since = {0}, .until = {10}});
}

TEST_CASE("each kind of work is dated by when it was last done") {
    const Activity activity = after_ten_seconds([](UsageSample& usage, Seconds time) {
        usage.thread_cpu[1] = 0.05 * std::min(time, 3.0);
        usage.children_cpu = std::min(time, 4.0);
        usage.file_bytes = 3000 * std::min(time, 5.0);
        usage.socket_bytes[9] = 100'000 * std::min(time, 6.0);
    });
    CHECK(activity == Activity{{0}, {10}, Moment{3}, Moment{4}, Moment{5}, Moment{6}});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.verbs_bytes = 1e9 * time;
          }).network_at);
}

TEST_CASE("work counts when it is spread over light threads, or over threads that have ended") {
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.thread_cpu = {{1, 0.02 * time}, {2, 0.02 * time}, {3, 0.02 * time}};
          }).computed_at == Moment{10});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) { usage.cpu = time / 2; }).computed_at ==
          Moment{10});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              if (time <= 4) usage.thread_cpu[1] = time;
          }).computed_at == Moment{4});
}

TEST_CASE("what a capture says of a thread holds until the next, or until the ledger advances") {
    const auto spinner_and_worker = [](UsageSample& usage, Seconds time) {
        usage.thread_cpu = {{1, time}, {2, std::min(time, 2.0)}};
    };
    ActivityMeter meter;
    CHECK(!meter.activity());
    sample(meter, 0, 5, spinner_and_worker);
    CHECK(computed_at(meter) == Moment{5});
    meter.learn_from(thread_in(1, "MPI_Barrier"));
    CHECK(computed_at(meter) == Moment{2});
    sample(meter, 6, 8, spinner_and_worker);
    CHECK(computed_at(meter) == Moment{2});
    meter.learn_from(thread_in(1, "cudaStreamSynchronize", true, true));
    CHECK(computed_at(meter) == Moment{8});

    const auto [function, works] =
        GENERATE(std::pair("MPI_Barrier", true), std::pair("ncclProxyProgress", false));
    meter.learn_from(thread_in(1, function));
    meter.reset();
    CHECK(!meter.activity());
    sample(meter, 9, 12, spinner_and_worker);
    CHECK(computed_at(meter).has_value() == works);
}

TEST_CASE("a thread that slept in its wait and now computes has left it") {
    ActivityMeter meter;
    meter.learn_from(thread_in(1, "c10d::TCPStore::wait", false));
    sample(meter, 0, 3, [](UsageSample& usage, Seconds time) { usage.thread_cpu[1] = time; });
    CHECK(computed_at(meter) == Moment{3});
}

TEST_CASE("a delta holds only what is new") {
    Process process{
        .pid = 5, .communicators = {{.serial = 1}, {.serial = 2}}, .environment = {{"NCCL_ALGO", "Ring"}}};
    process.communicators[1].calls.history = History{.recent = {0}};
    process.log.tail = {"line"};
    const Stacks stacks{.taken_at = {3}};
    Delta delta;
    const auto news = [&](const std::optional<Stacks>& taken) {
        Update update;
        delta.add(process, taken, update);
        return update;
    };
    CHECK((news({}).task.processes == std::vector{process}));
    CHECK(news({}).task.processes.empty());
    CHECK(news({}).progress.empty());

    process.communicators[1].in_call = true;
    CHECK((
        news(stacks).task.processes ==
        std::vector{Process{.pid = 5, .communicators = {{.serial = 2, .in_call = true}}, .stacks = stacks}}));
    CHECK(news(stacks).task.processes.empty());

    process.communicators[0].started = 7;
    const Update counted = news(stacks);
    CHECK(counted.task.processes.empty());
    CHECK(counted.progress.at(0).communicators.size() == 1);

    process.started_at = {9};
    CHECK((news({}).task.processes == std::vector{process}));
}

TEST_CASE("the larger the step, the rarer the reports, but the end of a wait is told at once") {
    const auto reports_in_a_minute = [](int tasks, int ranks) {
        Pace pace(tasks);
        int reports = 0;
        for (int beat = 1; beat <= 120; ++beat) {
            const Moment now{beat * heartbeat_period};
            pace.note(ranks, now);
            if (!pace.is_due(now)) continue;
            pace.reported(now);
            ++reports;
        }
        return reports;
    };
    CHECK(reports_in_a_minute(1024, 1) == 120);
    CHECK(reports_in_a_minute(512, 8) == 60);
    CHECK(reports_in_a_minute(12'500, 8) == 30);

    Pace pace(100'000);
    pace.note(1, {10});
    pace.reported({20});
    CHECK(!pace.is_due({20.5}));
    pace.note(1, {20.4});
    CHECK(pace.is_due({20.5}));
}

TEST_CASE("a log is followed in whole, bounded lines, and from the start when it is begun again") {
    const TempFolder folder;
    LogFile log(folder.path() + "/log", false);
    CHECK(log.read_lines().empty());
    append(log.path(), "one\ntw");
    CHECK(log.read_lines() == std::vector<std::string>{"one"});
    append(log.path(), "o\n" + std::string(9000, 'x') + "\n");
    CHECK(log.read_lines() == std::vector<std::string>{"two", std::string(4000, 'x')});

    folder.write("log", "new\n" + std::string(20'000, 'y'));
    CHECK(log.read_lines().empty());
    CHECK(log.behind());
    CHECK(log.read_lines() == std::vector<std::string>{"new"});

    REQUIRE(mkfifo((folder.path() + "/fifo").c_str(), 0600) == 0);
    CHECK(LogFile(folder.path() + "/fifo", false).read_lines().empty());
}

TEST_CASE("only a log of our own is kept small") {
    const bool owned = GENERATE(true, false);
    const TempFolder folder;
    std::string text;
    for (int line = 0; line < 40'000; ++line) {
        text += std::string(99, 'x') + "\n";
    }
    LogFile log(folder.write("log", text), owned);
    std::size_t lines = 0;
    do {
        lines += log.read_lines().size();
    } while (log.behind());
    CHECK(lines == 40'000);
    struct stat file {};
    stat(log.path().c_str(), &file);
    CHECK((file.st_blocks * 512 < 1'000'000) == owned);
}

TEST_CASE("a stdout that nobody reads holds lines back, and none is torn") {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    const Descriptor reader(ends[0]);
    LogRelay relay("INFO");
    relay.write_to(Descriptor(ends[1]));
    for (int line = 0; line < 2000; ++line) {
        relay.add(std::string(99, 'x'), {}, {}, false);
    }
    std::size_t received = 0;
    for (std::string block(1 << 20, '\0'); relay.unwritten() > 0;) {
        relay.flush({});
        relay.flush({});
        if (!wait_until(reader.get(), POLLIN, 0)) continue;
        received += read(reader.get(), block.data(), block.size());
        REQUIRE(received % 100 == 0);
    }
    CHECK(received == 200'000);
}

TEST_CASE("the version is passed on only where NCCL would have printed it, and has not") {
    const auto [version, rank, shown] = GENERATE(
        std::tuple("2.28.9", 0, true), std::tuple("2.28.9", 1, false), std::tuple("2.21.5", 0, false));
    const TempFolder folder;
    LogRelay relay("VERSION");
    const std::string path = folder.write("out", "");
    relay.write_to(Descriptor(open(path.c_str(), O_WRONLY)));
    const std::string text = std::string("n1:5:5 [0] NCCL INFO NCCL version ") + version;
    relay.add(text, parse_nccl_line(text), {}, false);
    relay.flush({.communicators = {{.rank = rank}}});
    CHECK(std::filesystem::file_size(path) == (shown ? std::string("NCCL version 2.28.9\n").size() : 0));
}

TEST_CASE("a user's log that other processes write too is given up") {
    const TempFolder folder;
    const std::string path = folder.write("log", logged(1, "NCCL INFO Using network Old"));
    ProcessLog log({}, getpid());
    log.configure({"INFO", path});
    Process process;
    const auto network_after = [&](int pid, const std::string& network) {
        append(path, logged(pid, "NCCL INFO Using network " + network));
        log.read();
        log.absorb(process, {});
        return process.log.network;
    };
    CHECK(network_after(getpid(), "IB") == "IB");
    CHECK(network_after(1, "Other") == "IB");
    CHECK(network_after(getpid(), "Socket") == "IB");
}

TEST_CASE("only faults that arose after the task began are events") {
    const TempFolder root;
    root.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    root.write("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n");
    const std::string xid =
        "4,1,5000000,-;NVRM: Xid (PCI:0000:1b:00): 79, pid=1, GPU has fallen off the bus.\n";
    const std::string kernel = root.write("dev/kmsg", xid);
    Devices devices(root.path());
    std::vector<Gpu> gpus{
        {.address = "a", .uncorrected_errors = 2}, {.address = "b"}, {.address = "not ours"}};
    devices.take_gpu_reading(gpus, {"a", "b"}, {1});
    devices.check({1});
    CHECK(devices.events().empty());

    root.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    append(kernel, xid);
    devices.check({9});
    devices.check({10});
    devices.take_gpu_reading({{.address = "a", .uncorrected_errors = 3}, {.lost = true}, {.lost = true}},
                             {"a", "b"}, {11});
    const std::vector<Event>& events = devices.events();
    REQUIRE(events.size() == 4);
    CHECK((events[0].code == 79 && events[0].at == Moment{5}));
    CHECK((events[1].kind == EventKind::port_down && events[1].device == "mlx5_0:1"));
    CHECK(contains(events[2].text, "from 2 to 3"));
    CHECK((events[3].kind == EventKind::gpu_error && events[3].device == "b"));
}

TEST_CASE("drops are counted from the first reading, in one event") {
    const TempFolder root;
    Devices devices(root.path());
    for (const int second : {1, 10, 20}) {
        root.write("proc/net/dev",
                   "eth0: 1 1 0 " + std::to_string(100 + second) + " 0 0 0 0 1 1 0 5 0 0 0 0\n");
        devices.check({static_cast<double>(second)});
    }
    REQUIRE(devices.events().size() == 1);
    CHECK(devices.events()[0].text == "the node's network counters rose: eth0 rx_dropped +19");
}

TEST_CASE("a port whose counters do not answer is asked only once") {
    const TempFolder root;
    root.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    const std::string counter =
        root.write("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", "5\n");
    Devices devices(root.path());
    CHECK(devices.verbs_bytes() == 20);

    std::filesystem::remove(counter);
    REQUIRE(mkfifo(counter.c_str(), 0600) == 0);
    CHECK_FALSE(devices.verbs_bytes());
    std::filesystem::remove(counter);
    CHECK_FALSE(devices.verbs_bytes());
}

TEST_CASE("the OOM killer is blamed only for a SIGKILL at which its count rose") {
    const auto [signal, kills_while_well, out_of_memory] =
        GENERATE(std::tuple(SIGKILL, 0, true), std::tuple(SIGKILL, 1, false), std::tuple(SIGTERM, 0, false));
    const Started program({"sleep", "600"}, [] { std::signal(SIGTERM, SIG_DFL); });
    WatchedProcess watched({}, program.pid(), {}, 0);
    REQUIRE(eventually(
        [&] { return ProcessTable().stat(program.pid()).value_or(ProcessStat{}).name == "sleep"; }));
    watched.look({}, kills_while_well, false);
    watched.look({}, kills_while_well, false);
    kill(program.pid(), signal);
    REQUIRE(wait_until(watched.pidfd(), POLLIN, monotonic_seconds() + 20));
    CHECK(watched.look({4}, 1, false));
    CHECK(watched.process.exit == Exit{.at = {4}, .signal = signal, .out_of_memory = out_of_memory});
}

TEST_CASE("troubled connections come first, and there is one established for each peer") {
    std::vector<Connection> all;
    for (int port = 1; port <= 500; ++port) {
        all.push_back({ConnectionState::established, "a", port, port % 2 == 0 ? "b" : "c", port});
        all.push_back({ConnectionState::listening, "a", port});
    }
    all.push_back({ConnectionState::unanswered, "a", 1, "d", 2});
    const std::vector<Connection> telling = telling_connections(all);
    CHECK(telling.front() == all.back());
    CHECK(telling.size() == 1 + 32 + 2);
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
