#include <sys/stat.h>

#include <algorithm>

#include "host/processes.h"
#include "stacks/places.h"
#include "store/saved.h"
#include "util/files.h"
#include "util/strings.h"
#include "watched_task.h"

using namespace nccl_diag;

namespace {

Exit exit_of(const Process& process) {
    return process.exit.value_or(Exit{});
}

Activity activity_of(const Process& process) {
    return process.activity.value_or(Activity{});
}

Seconds measured_for(const Process& process) {
    return activity_of(process).until - activity_of(process).since;
}

bool is_initialised(const Process& process) {
    return !process.communicators.empty() && process.communicators.back().state == CommunicatorState::ready;
}

bool capture(WatchedTask& job, std::uint64_t number) {
    job.send(Capture{number});
    return job.until([&] { return job.updates.back().captured == number; });
}

}  // namespace

TEST_CASE("a healthy task is reported, and leaves nothing behind") {
    WatchedTask job({.script = "exec $SUBJECT init reduce reduce nap"});
    REQUIRE(job.until_agent_has_left());
    REQUIRE(!job.updates.empty());
    CHECK(job.updates.back().goodbye);
    CHECK(job.updates.back().task_count == 4);
    CHECK(job.seen.id == 2);
    CHECK(job.seen.node == "n3");
    CHECK(!job.seen.interfaces.empty());
    REQUIRE(job.seen.processes.size() == 1);
    const Process& process = job.rank();
    CHECK((process.is_task && process.probed && process.nccl_loaded));
    CHECK(process.program == "agent_subject");
    CHECK(exit_of(process).status == 0);
    REQUIRE(process.communicators.size() == 1);
    CHECK(process.communicators[0].calls.count == 2);
    CHECK(process.communicators[0].calls.history);
    CHECK(process.log.stage == InitStage::complete);
    CHECK(!process.log.tail.empty());
    CHECK(job.task->output().empty());
    CHECK(job.agent->output().empty());
    CHECK(folder_entries(job.folder.path()) == std::vector<std::string>{"agent"});
}

TEST_CASE("in a large step a task is brief until it is asked for everything") {
    WatchedTask job({.script = "exec $SUBJECT init reduce reduce sleep", .task_count = 16'384});
    job.until([&] { return is_initialised(job.rank()) && job.rank().communicators[0].calls.count == 2; });
    job.send(SampleInDetail{.on = true});
    REQUIRE(capture(job, 1));
    CHECK(job.updates.back().lag == max_lag);
    CHECK(std::ranges::all_of(job.updates, &Update::large));
    CHECK(std::ranges::all_of(job.updates, &Update::brief));
    CHECK(!job.rank().communicators.at(0).calls.history);
    CHECK(job.rank().stacks.value_or(Stacks{}).threads.size() == 1);

    job.send(SendFullState{});
    REQUIRE(job.until([&] { return job.rank().communicators.at(0).calls.history.has_value(); }));
    CHECK(!job.updates.back().brief);
    job.send(SampleInDetail{.on = false});
    CHECK(job.until([&] { return job.updates.back().brief; }));
}

TEST_CASE("a task that never uses NCCL leaves no evidence, even with no collector") {
    WatchedTask job({.script = "exit 5", .collector = false});
    REQUIRE(job.until_agent_has_left());
    CHECK(folder_entries(job.folder.path()) == std::vector<std::string>{"agent"});
}

TEST_CASE("without a collector the agent saves its own evidence, at a stall and at exit") {
    WatchedTask job({.script = "exec $SUBJECT hang-in-init", .collector = false});
    const std::string path = job.folder.path() + "/reports/7.0/task-2.json";
    REQUIRE(job.until([&] { return read_file(path).has_value(); }));
    const Evidence stalled = from_saved(read_file(path).value_or(""));
    CHECK(!stalled.over);
    const Stacks stacks = stalled.tasks.at(0).processes.at(0).stacks.value_or(Stacks{});
    CHECK(known_wait(stacks.threads.at(0)) == KnownWait::nccl);

    kill(job.task->pid(), SIGKILL);
    REQUIRE(job.until_agent_has_left());
    const Evidence ended = from_saved(read_file(path).value_or(""));
    CHECK(ended.over);
    CHECK(exit_of(ended.tasks.at(0).processes.at(0)).signal == SIGKILL);
    CHECK(read_file(job.folder.path() + "/reports/.gitignore") == "*\n");
    struct stat file {};
    stat(path.c_str(), &file);
    CHECK((file.st_mode & 0777) == 0600);
}

TEST_CASE("a worker's death is sent while its task lives") {
    // Nothing reaps them, so their zombies can be read on any kernel.
    WatchedTask job({.script = "RANK=0 $SUBJECT init fail & RANK=1 $SUBJECT init nap kill & exec sleep 600"});
    REQUIRE(job.until([&] {
        return job.seen.processes.size() == 3 && job.seen.processes[1].exit && job.seen.processes[2].exit;
    }));
    CHECK(
        std::ranges::any_of(job.seen.processes, [](const Process& one) { return exit_of(one).status == 3; }));
    CHECK(exit_of(job.rank(1)).signal == SIGKILL);
    CHECK(!exit_of(job.rank(1)).out_of_memory);
    CHECK(is_initialised(job.rank(1)));
    CHECK(!job.rank(1).log.tail.empty());
    CHECK(!job.rank().exit);
}

TEST_CASE("ranked workers are found before they touch NCCL, and a script's other commands are not ranks") {
    WatchedTask job({.script = "export RANK=6 LOCAL_RANK=1; sleep 600 & $SUBJECT sleep; true"});
    REQUIRE(job.until([&] { return job.rank(6).nccl_loaded && job.rank(6).activity; }));
    CHECK(job.rank(6).local_rank == 1);
    CHECK(!job.rank(6).probed);
    REQUIRE(capture(job, 1));
    CHECK(job.seen.processes.size() == 2);
    CHECK(job.rank(6).stacks);
    CHECK(!job.rank().stacks);
}

TEST_CASE("a launcher's worker is a rank whatever it runs, and its children are not") {
    WatchedTask job(
        {.script = "exec timeout --foreground 600 env RANK=4 sh -c 'RANK=9 $SUBJECT compute; true'"});
    REQUIRE(job.until([&] { return activity_of(job.rank(4)).children_at.has_value(); }));
    CHECK(job.seen.processes.size() == 2);
    CHECK(!activity_of(job.rank(4)).computed_at);
}

TEST_CASE("when sampled in detail, the program within a script is a process of its own") {
    WatchedTask job({.script = "$SUBJECT sleep; true"});
    REQUIRE(job.until([&] { return job.rank().nccl_loaded; }));
    CHECK(job.seen.processes.size() == 1);
    job.send(SampleInDetail{true});
    REQUIRE(
        job.until([&] { return job.seen.processes.size() == 2 && measured_for(job.seen.processes[1]) > 2; }));
    CHECK(!job.rank().nccl_loaded);
    CHECK(job.seen.processes[1].program == "agent_subject");
    const Activity idle = activity_of(job.seen.processes[1]);
    CHECK(idle == Activity{.since = idle.since, .until = idle.until});
}

TEST_CASE("a capture takes back the CPU of a spinning wait, and of nothing else") {
    const auto [steps, works] = GENERATE(std::pair("hang-in-init", false), std::pair("init compute", true));
    WatchedTask job({.script = std::string("exec $SUBJECT ") + steps});
    REQUIRE(job.until([&] { return activity_of(job.rank()).computed_at.has_value(); }));
    REQUIRE(capture(job, 5));
    const Process& told = job.updates.back().task.processes.at(0);
    CHECK(told.stacks);
    CHECK(activity_of(told).computed_at.has_value() == works);
    CHECK(!job.rank().log.tail.empty());
    CHECK(job.rank().state == RunState::running);
}

TEST_CASE("detail brings connections and connect tests, and a new connection brings everything again") {
    WatchedTask job({.script = "exec $SUBJECT init reduce hang-in-init"});
    REQUIRE(job.until([&] { return job.rank().communicators.size() == 2; }));
    CHECK(!job.rank().communicators[0].calls.history);
    job.send(SampleInDetail{true});
    REQUIRE(job.until([&] { return job.seen.connect_test_port != 0 && !job.rank().connections.empty(); }));
    CHECK(job.rank().connections[0].state == ConnectionState::listening);

    job.send(RunConnectTests{{{.task = 1, .address = "127.0.0.1", .port = job.seen.connect_test_port},
                              {.task = 3, .address = "not an address", .port = 1, .reached = true}}});
    REQUIRE(job.until([&] { return job.seen.connect_tests.size() == 2; }));
    CHECK(job.seen.connect_tests[0].reached);
    CHECK(!job.seen.connect_tests[1].reached);

    job.drop_connection();
    REQUIRE(job.until([&] { return !job.updates.empty(); }));
    CHECK(job.rank().communicators.size() == 2);
    CHECK(!job.rank().environment.empty());
    CHECK(!job.seen.interfaces.empty());
    CHECK(job.seen.connect_test_port == 0);
}

TEST_CASE("an agent tells nothing to a later collector of the same port and key") {
    WatchedTask job({.script = "exec $SUBJECT hang-in-init"});
    REQUIRE(job.until([&] { return !job.updates.empty(); }));
    job.drop_connection();
    ++job.collector_mark;
    REQUIRE(
        job.until([&] { return job.agent_proved_itself() && (!job.connected() || !job.updates.empty()); }));
    CHECK(job.updates.empty());
    CHECK(!job.task->reap());
}

TEST_CASE("an advancing rank is not measured") {
    WatchedTask job({.script = "exec $SUBJECT init train"});
    REQUIRE(job.until(
        [&] { return is_initialised(job.rank()) && job.rank().communicators[0].calls.count > 60; }));
    CHECK(!job.rank().activity);
    CHECK(job.until(
        [&] { return job.updates.back().task.processes.empty() && !job.updates.back().progress.empty(); }));
}

TEST_CASE("a process that execs keeps its communicators apart") {
    WatchedTask job({.script = "exec $SUBJECT init reduce nap exec hang-in-init"});
    REQUIRE(job.until([&] { return job.rank().communicators.size() == 2; }));
    CHECK(job.seen.processes.size() == 1);
    CHECK(job.rank().communicators[0].state == CommunicatorState::destroyed);
    CHECK(job.rank().communicators[1].state == CommunicatorState::initialising);
    CHECK(job.rank().communicators[1].size == 2);
}

TEST_CASE("signals and suspension are told") {
    WatchedTask job({.script = "exec $SUBJECT init stop"});
    REQUIRE(job.until([&] { return job.rank().state == RunState::stopped; }));
    const int agent = job.agent->pid();
    kill(agent, SIGTSTP);
    CHECK(job.until([&] { return job.updates.back().suspended; }));
    kill(agent, SIGCONT);
    CHECK(job.until([&] { return !job.updates.back().suspended; }));
    CHECK(!job.seen.terminated_at);

    kill(agent, SIGSTOP);
    usleep(2'200'000);
    kill(agent, SIGCONT);
    CHECK(job.until([&] { return std::ranges::count(job.updates, true, &Update::suspended) > 1; }));

    kill(agent, SIGTERM);
    kill(job.task->pid(), SIGKILL);
    REQUIRE(job.until_agent_has_left());
    CHECK(job.seen.signals == std::vector{SIGTSTP, SIGCONT, SIGTERM});
    CHECK(job.seen.terminated_at);
}

TEST_CASE("ending a task leaves no process, however stubborn, stopped or orphaned") {
    WatchedTask job({.script =
                         "(sleep 600 & echo $! >$FOLDER/orphan); RANK=1 $SUBJECT ignore-term init sleep & "
                         "RANK=2 $SUBJECT init stop; true"});
    REQUIRE(job.until([&] { return is_initialised(job.rank(1)) && job.rank(2).state == RunState::stopped; }));
    job.send(Terminate{.kill_wait = 0.3});
    REQUIRE(job.until_agent_has_left());
    CHECK(job.seen.terminated_at);
    CHECK(exit_of(job.rank()).signal == SIGTERM);
    CHECK(job.rank(1).exit);
    for (const int pid : {std::stoi(read_file(job.folder.path() + "/orphan").value_or("")), job.rank(1).pid,
                          job.rank(2).pid}) {
        const auto stat = ProcessTable().stat(pid);
        CHECK((!stat || stat->dead()));
    }
}

TEST_CASE("ending a rank leaves its script and its neighbour running") {
    WatchedTask job({.script = "RANK=1 $SUBJECT init sleep & RANK=2 $SUBJECT init sleep; echo again; wait"});
    REQUIRE(job.until([&] { return is_initialised(job.rank(1)) && is_initialised(job.rank(2)); }));
    job.send(Terminate{.kill_wait = 30, .pids = {job.rank(2).pid}});
    REQUIRE(job.until([&] { return job.rank(2).exit.has_value(); }));
    CHECK(job.task->says("again"));
    CHECK((job.rank(2).ended_by_us && !job.rank(1).exit && !job.seen.terminated_at));
    job.send(Terminate{.kill_wait = 30});
    CHECK(job.until_agent_has_left());
}

TEST_CASE("without the probe, a process's init is read from the user's own log") {
    WatchedTask job({.script = "NCCL_DEBUG=INFO NCCL_DEBUG_FILE=$FOLDER/%p.log exec $SUBJECT hang-in-init",
                     .probe = false});
    REQUIRE(job.until([&] { return !job.rank().communicators.empty(); }));
    CHECK(!job.rank().probed);
    CHECK(job.rank().communicators[0].size == 2);
}

TEST_CASE("the user's own log file is read, and left as it is") {
    WatchedTask job(
        {.script = "cd $FOLDER; NCCL_DEBUG=INFO NCCL_DEBUG_FILE=mine.%h.%p exec $SUBJECT init sleep"});
    REQUIRE(job.until([&] { return job.rank().log.stage == InitStage::complete; }));
    kill(job.task->pid(), SIGKILL);
    REQUIRE(job.until_agent_has_left());
    CHECK(job.task->output().empty());
    CHECK(contains(read_file(job.folder.path() + "/" + folder_entries(job.folder.path()).at(1)).value_or(""),
                   "Init COMPLETE"));
}
