#include "host/stacks.h"

#include <sys/ptrace.h>
#include <sys/stat.h>

#include <algorithm>

#include "host/processes.h"
#include "host/stack_readers.h"
#include "host/symbols.h"
#include "host/thread_snapshot.h"
#include "stacks/places.h"
#include "started.h"
#include "testing.h"
#include "util/child.h"
#include "util/command.h"

using namespace nccl_diag;

namespace {

std::string subject(const std::string& build = "optimised") {
    return BUILD_DIR "/tests/unit/host/stack_subject_" + build;
}

Stacks capture_stacks(int pid, Seconds allowed, const std::set<int>& issuers = {}) {
    StackCapture capture(pid, issuers, allowed);
    while (!capture.finished())
        usleep(5000);
    return capture.stacks();
}

std::string outline(const ThreadStack& thread) {
    std::string text;
    for (const Frame& frame : thread.frames) {
        text += (text.empty() ? "" : " > ") + frame.function;
    }
    return text;
}

char state_of(int pid) {
    return ProcessTable().thread_stat(pid, pid).value_or(ProcessStat{}).state;
}

bool all_asleep(int pid, std::size_t count) {
    const std::vector<int> threads = ProcessTable().threads(pid);
    return threads.size() == count && std::ranges::all_of(threads, [&](int tid) {
               return ProcessTable().thread_stat(pid, tid).value_or(ProcessStat{}).state == 'S';
           });
}

Stacks interpreter_stacks() {
    const auto native = [](const char* function, const char* module) {
        return Frame{.function = function, .module = module};
    };
    const Frame evaluation = native("_PyEval_EvalFrameDefault", "libpython3.11.so.1.0");
    return {.threads = {
                {.tid = 7,
                 .main = true,
                 .frames = {native("Py_RunMain", "libpython3.11.so.1.0"), evaluation,
                            native("dispatch", "libtorch.so"), evaluation, native("flock", "libc.so.6")}}}};
}

}  // namespace

TEST_CASE("a sleeping thread's stack has lines and inlined calls") {
    Started program({subject(GENERATE("optimised", "framed")), "sleep"});
    REQUIRE(program.says("ready"));
    REQUIRE(eventually([&] { return all_asleep(program.pid(), 1); }));
    const Stacks stacks = capture_stacks(program.pid(), 20);
    CHECK(stacks.problem.empty());
    REQUIRE(stacks.threads.size() == 1);
    const ThreadStack& thread = stacks.threads[0];
    INFO(outline(thread));
    CHECK(thread.main);
    CHECK(!thread.busy);
    REQUIRE(contains(outline(thread), "main > sleeper > inlined_wait > "));
    const auto sleeper = std::ranges::find(thread.frames, "sleeper", &Frame::function);
    CHECK(sleeper->file.ends_with("stack_subject.cpp"));
    CHECK(sleeper->module.starts_with("stack_subject"));
    CHECK(sleeper->line == std::next(sleeper)->line + 4);
}

TEST_CASE("threads in calls that a stop would break are unwound whole and left in them") {
    Started program({subject(GENERATE("optimised", "framed")), "fragile"});
    REQUIRE(eventually([&] { return all_asleep(program.pid(), 6); }));
    const Stacks stacks = capture_stacks(program.pid(), 20);
    REQUIRE(stacks.threads.size() == 6);
    for (const ThreadStack& thread : stacks.threads) {
        INFO(outline(thread));
        CHECK(contains(outline(thread), "fragile_call > "));
        CHECK(contains(outline(thread), thread.main ? "main > block_in_fragile_calls > " : "std::thread::"));
    }
    CHECK(all_asleep(program.pid(), 6));
    CHECK(program.output() == "ready\n");
}

TEST_CASE("debugging information that never comes costs only the lines") {
    const TempFolder folder;
    const std::string copy = folder.path() + "/subject";
    std::filesystem::copy_file(subject("bare"), copy);
    REQUIRE(mkfifo((copy + ".debug").c_str(), 0600) == 0);
    Started program({copy, "sleep"});
    REQUIRE(program.says("ready"));
    REQUIRE(eventually([&] { return all_asleep(program.pid(), 1); }));
    Stacks stacks;
    Seconds allowed = 0.5;
    CHECK(eventually([&] {
        stacks = capture_stacks(program.pid(), allowed *= 2);
        return contains(stacks.problem, "source lines are missing");
    }));
    CHECK(contains(outline(stacks.threads.at(0)), "main > sleeper > "));
}

TEST_CASE("drafts give modules and offsets before names, and the program's threads before the others") {
    Started program({subject(), "fragile"});
    REQUIRE(eventually([&] { return all_asleep(program.pid(), 6); }));
    const int issuer = ProcessTable().threads(program.pid()).at(3);
    std::vector<Stacks> drafts;
    native_stacks(program.pid(), {issuer}, 20, [&](const Stacks& draft) { drafts.push_back(draft); });
    CHECK(std::ranges::none_of(drafts, [](const Stacks& draft) { return draft.problem.empty(); }));
    const std::vector<ThreadStack>& early = drafts.at(1).threads;
    CHECK((early.at(0).main && early.at(1).tid == issuer));
    CHECK(contains(outline(early.at(1)), "stack_subject_optimised+0x"));
    CHECK(std::ranges::none_of(early.at(1).frames, [](const Frame& frame) { return frame.module.empty(); }));
    CHECK(early.at(2).frames.empty());
}

TEST_CASE("a child that is cut short leaves its last draft") {
    Child child(20, [](const Child::SendDraft& send) {
        send("first");
        send(std::string(200'000, '\n'));
        std::raise(SIGKILL);
        return std::string("never");
    });
    child.wait();
    CHECK(!child.result());
    CHECK(child.draft().value_or("").size() == 200'000);
}

TEST_CASE("captures disturb no thread that goes in and out of such calls, and lose no signal") {
    const std::string way = GENERATE("stream", "alternate", "signals");
    Started program({subject(), way});
    REQUIRE(program.says("ready"));
    for (int round = 0; round < 3; ++round) {
        CHECK(!capture_stacks(program.pid(), 20).threads.empty());
    }
    INFO(way);
    CHECK(program.output() == "ready\n");
}

#if defined(__x86_64__)
TEST_CASE(
    "a call that is entered just as its thread is stopped runs again, and a caught signal is handed back") {
    Started program({subject(), GENERATE("alternate", "signals")});
    REQUIRE(program.says("ready"));
    ThreadCopier copier(program.pid());
    for (int stop = 0; stop < 200; ++stop) {
        REQUIRE(copier.copy_stopped(program.pid(), monotonic_seconds() + 20));
    }
    CHECK(program.output() == "ready\n");
}
#endif

TEST_CASE("one endless wait has not moved, and a loop of waits has") {
    const std::string build = GENERATE("optimised", "framed");
    const auto [way, moved, wait] = GENERATE(
        std::tuple("endless-wait", false, KnownWait::cuda), std::tuple("poll", false, KnownWait::cuda),
        std::tuple("evaluate", true, KnownWait::cuda), std::tuple("compute", true, KnownWait::none));
    Started program({subject(build), way});
    REQUIRE(program.says("ready"));
    REQUIRE(eventually([&] { return ProcessTable().stat(program.pid()).value_or(ProcessStat{}).cpu > 0; }));
    const ThreadStack thread = capture_stacks(program.pid(), 20).threads.at(0);
    INFO(build << " " << way << ": " << outline(thread));
    CHECK(thread.busy);
    CHECK(thread.moved == moved);
    if (!moved || wait == KnownWait::none) CHECK(known_wait(thread) == wait);
}

TEST_CASE("a stopped process stays stopped, and can go on") {
    Started program({subject("framed"), "endless-wait"});
    REQUIRE(
        eventually([&] { return ProcessTable().stat(program.pid()).value_or(ProcessStat{}).cpu > 0.02; }));
    kill(program.pid(), SIGSTOP);
    REQUIRE(eventually([&] { return state_of(program.pid()) == 'T'; }));
    CHECK(contains(outline(capture_stacks(program.pid(), 20).threads.at(0)), "cudaStreamSynchronize"));
    CHECK(eventually([&] { return state_of(program.pid()) == 'T'; }));
    kill(program.pid(), SIGCONT);
    CHECK(eventually([&] { return state_of(program.pid()) == 'R'; }));
}

TEST_CASE("killing the child that captures leaves nothing stopped and loses no signal") {
    Started program({subject(), "signals"});
    REQUIRE(program.says("ready"));
    for (int round = 0; round < 20; ++round) {
        const Child child(20, [&]() -> std::string {
            for (ThreadCopier copier(program.pid());;) {
                copier.copy_stopped(program.pid(), monotonic_seconds() + 20);
            }
        });
        usleep(5000 + round * 500);
    }
    CHECK(eventually(
        [&] { return state_of(program.pid()) == 'R' && ProcessTable().tracer(program.pid()) == 0; }));
    CHECK(program.output() == "ready\n");
}

TEST_CASE("a process with a debugger is left alone") {
    Started program({subject(), "sleep"});
    REQUIRE(program.says("ready"));
    REQUIRE(ptrace(PTRACE_SEIZE, program.pid(), 0L, 0L) == 0);
    const Stacks stacks = capture_stacks(program.pid(), 20);
    CHECK(stacks.threads.empty());
    CHECK(contains(stacks.problem, "debugger"));
}

TEST_CASE("forbidden tracing is explained") {
    const TempFolder root;
    CHECK(contains(why_tracing_is_forbidden(root.path()), "container must allow ptrace"));
    root.write("proc/sys/kernel/yama/ptrace_scope", "2\n");
    CHECK(contains(why_tracing_is_forbidden(root.path()),
                   "ptrace_scope to be 0, or 1 with the probe loaded, and it is 2"));

    if (geteuid() != 0) {
        WARN("the rest is skipped: only root can become another user");
        return;
    }
    Started program({subject(), "compute"});
    REQUIRE(program.says("ready"));
    Child stranger(20, [&] { return setuid(65534) == 0 ? capture_stacks(program.pid(), 20).problem : ""; });
    stranger.wait();
    CHECK(stranger.result() == why_tracing_is_forbidden());
}

TEST_CASE("symbols lose their decoration") {
    CHECK(plain_function_name("flock@@GLIBC_2.2.5") == "flock");
    CHECK(plain_function_name("_ZL13bootstrapInitiPvP8ncclComm.constprop.0") == "bootstrapInit");
    CHECK(plain_function_name("_ZN4c10d8TCPStore4waitERKSt6vectorIiSaIiEE") == "c10d::TCPStore::wait");
    CHECK(plain_function_name("_ZN4c10d12_GLOBAL__N_14pollEv") == "c10d::poll");
    CHECK(plain_function_name("_ZN12_GLOBAL__N_14pollEv") == "poll");
    CHECK(plain_function_name("_ZSt3maxIiERKT_S2_S2_") == "std::max");
    CHECK(plain_function_name("_ZNK1A4nameB5cxx11Ev") == "A::name");
    CHECK(plain_function_name("_ZNK1AltERKS_") == "A::operator<");
    CHECK(plain_function_name("_ZZ4mainENKUlvE_clEv") == "main::{lambda#1}::operator()");
    CHECK(plain_function_name("_Znwm") == "operator new");
}

TEST_CASE("Python's frames take the place of the interpreter's") {
    const std::string thread_id = GENERATE("7", "null");
    Stacks stacks = interpreter_stacks();
    REQUIRE(splice_python_frames(R"([{"os_thread_id": )" + thread_id + R"(, "frames": [
        {"name": "hook", "filename": "b.py", "line": 3, "is_entry": true},
        {"name": "step", "filename": "a.py", "line": 2, "is_entry": false},
        {"name": "<module>", "filename": "a.py", "line": 1, "is_entry": true}]}])",
                                 stacks));
    CHECK(outline(stacks.threads[0]) == "<module> > step > dispatch > hook > flock");
    CHECK(stacks.threads[0].frames[3] ==
          Frame{.function = "hook", .file = "b.py", .line = 3, .python = true});

    Stacks untouched = interpreter_stacks();
    CHECK(!splice_python_frames(GENERATE("", "{}", "[3]", R"([{"frames": [{"name": 1}]}])"), untouched));
    CHECK(untouched == interpreter_stacks());
}

TEST_CASE("a real Python gives its frames, or the way to get them") {
    if (!run_command({"python3", "-V"}, 20).succeeded()) {
        WARN("skipped: there is no python3");
        return;
    }
    Started program({"python3", "-uc",
                     "import ctypes, time\nctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1))\n"
                     "def load():\n print('ready'); time.sleep(600)\nload()"});
    REQUIRE(program.says("ready"));
    REQUIRE(eventually([&] { return all_asleep(program.pid(), 1); }));
    const Stacks stacks = capture_stacks(program.pid(), 20);
    INFO(outline(stacks.threads.at(0)) << "; " << stacks.problem);
    if (run_command({"py-spy", "-V"}, 20).succeeded() || stacks.problem.empty()) {
        CHECK(contains(outline(stacks.threads.at(0)), "<module> > load > "));
        CHECK(!contains(outline(stacks.threads.at(0)), "PyEval"));
    } else {
        CHECK(contains(stacks.problem, "pip install py-spy"));
    }
}
