#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "fake_agent.h"
#include "ledger/layout.h"
#include "testing.h"
#include "util/clock.h"

using namespace nccl_diag;

namespace {

std::string fixture(const std::string& name) {
    return BUILD_DIR "/probe-tests/" + name;
}

struct Watched {
    /// The program's exit status.
    int run(const std::vector<std::string>& command, const std::vector<std::string>& variables = {}) const {
        int status = 0;
        waitpid(agent.launch(command, variables), &status, 0);
        return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }

    int guest(const std::string& program, const std::vector<std::string>& variables = {}) const {
        return run({fixture("guest"), program}, variables);
    }

    LedgerReader next_ledger(double timeout = 0) {
        std::optional<LedgerReader> reader = agent.take_ledger(timeout);
        if (!reader) throw std::runtime_error("the probe sent no ledger");
        process = {};
        reader->refresh(process, {monotonic_seconds()}, true);
        return std::move(*reader);
    }

    FakeAgent agent;
    Process process;
};

Descriptor ledger_file(std::size_t size, int seals) {
    Descriptor file(memfd_create("ledger", MFD_ALLOW_SEALING));
    const std::uint64_t header[] = {ledger::magic, ledger::format_version};
    REQUIRE((write(file.get(), header, sizeof header) > 0 && ftruncate(file.get(), size) == 0));
    REQUIRE(fcntl(file.get(), F_ADD_SEALS, seals) == 0);
    return file;
}

}  // namespace

TEST_CASE_METHOD(Watched, "a program that never calls NCCL makes no ledger and finds no NCCL") {
    CHECK(guest("absent-symbols") == 0);
    CHECK(!agent.take_ledger());
}

TEST_CASE_METHOD(Watched, "a weak reference finds a function only where NCCL has it") {
    CHECK(guest("weak-references") == 0);
    CHECK(run({fixture("weak_program")}) == 0);
    CHECK(run({fixture("weak_program")}, {"LD_PRELOAD=" + probe_path() + ":" + fixture("libnull_nccl.so")}) ==
          1);
}

TEST_CASE_METHOD(Watched, "calls through a library handle are seen") {
    const bool has_stdout = GENERATE(true, false);
    REQUIRE(guest(has_stdout ? "through-handle" : "without-stdout") == 0);
    CHECK(next_ledger().exit_status() == 0);
    CHECK(process.communicators.at(0).calls.count == 1);
}

TEST_CASE_METHOD(Watched, "without an agent or a ledger, calls pass through") {
    for (const std::string address : {"", "1:nobody-listens-here", "12", ":", "x:y"}) {
        CHECK(guest("through-handle", {"NCCL_DIAG_AGENT=" + address}) == 0);
    }
    CHECK(guest("through-handle", {"NCCL_DIAG_AGENT=1:" + std::string(500, 'x')}) == 0);
    CHECK(guest("small-file-limit") == 0);
    CHECK(!agent.take_ledger());
}

TEST_CASE_METHOD(Watched, "each of two private copies of NCCL keeps its own callers") {
    REQUIRE(guest("two-copies") == 0);
    next_ledger();
    REQUIRE(process.communicators.size() == 2);
    CHECK((process.communicators[0].calls.count == 1 && process.communicators[1].calls.count == 1));
}

TEST_CASE_METHOD(Watched, "a user's wrapper works before or after the probe") {
    const std::string theirs = fixture("libguest_wrapper.so");
    const std::string order =
        GENERATE(true, false) ? theirs + ":" + probe_path() : probe_path() + ":" + theirs;
    REQUIRE(guest("user-wrapper", {"LD_PRELOAD=" + order}) == 0);
    next_ledger();
    CHECK(process.communicators.at(0).calls.count == 2);
}

TEST_CASE_METHOD(Watched, "NCCL gets the user's own profiler, or none if they said so") {
    const std::string path = fixture("libnccl-profiler-guest.so");
    CHECK(guest("user-profiler", {"NCCL_DIAG_USER_PROFILER=" + path}) == 0);
    CHECK(guest("user-profiler", {"NCCL_DIAG_USER_PROFILER=" + path, "LD_PRELOAD="}) == 0);
    CHECK(guest("user-profiler", {"NCCL_DIAG_USER_PROFILER=guest", "LD_LIBRARY_PATH=" + fixture("")}) == 0);
    CHECK(guest("user-profiler", {"NCCL_PROFILER_PLUGIN=" + path}) == 0);
    CHECK(guest("no-profiler", {"NCCL_DIAG_USER_PROFILER=None"}) == 0);
    CHECK(guest("profiler-v4", {"NCCL_DIAG_USER_PROFILER=missing"}) == 0);
}

TEST_CASE_METHOD(Watched, "old profiler versions count launches, until a graph makes them unsure") {
    const std::string program = GENERATE("profiler-v3", "profiler-v4", "profiler-v4-graph");
    REQUIRE(guest(program, {"LD_PRELOAD="}) == 0);
    next_ledger();
    const Communicator& seen = process.communicators.at(0);
    CHECK((seen.id == 77 && seen.rank == 2 && !seen.profiled && seen.state == CommunicatorState::destroyed));
    CHECK(seen.launches.count == (program.ends_with("graph") ? 0 : 2));
    if (seen.launches.history) CHECK(seen.launches.history->shapes.at(0).operation.type == "int64");
}

TEST_CASE_METHOD(Watched, "a forked child has a ledger of its own") {
    REQUIRE(guest("forking") == 0);
    CHECK(!next_ledger().exit_status());
    CHECK((process.communicators.size() == 1 && process.communicators[0].calls.count == 1));
    CHECK(next_ledger().exit_status() == 9);
    CHECK((process.communicators.size() == 1 && process.communicators[0].calls.count == 0));
}

TEST_CASE_METHOD(Watched, "the environment is what NCCL read, without secrets") {
    const std::vector<std::string> kept = {"NCCL_IB_PKEY", "TORCH_NCCL_BLOCKING_WAIT",
                                           "CUDA_VISIBLE_DEVICES"};
    const std::vector<std::string> hidden = {"NCCL_DIAG_KEY", "NCCL_NET_Token", "RCCL_PASSWORD", "HF_HOME"};
    std::vector<std::string> variables = {"NCCL_DEBUG=INFO", "NCCL_DEBUG_FILE=/a=b/%p.log"};
    for (const auto& names : {kept, hidden}) {
        for (const std::string& name : names) {
            variables.push_back(name + "=1");
        }
    }
    REQUIRE(guest("configured", variables) == 3);
    const LedgerReader reader = next_ledger();
    CHECK(reader.exit_status() == 3);
    CHECK(process.environment["NCCL_DEBUG"] == "INFO");
    CHECK(process.environment["NCCL_DEBUG_FILE"] == "/a=b/%p.log");
    CHECK(process.environment["NCCL_ALGO"] == "Ring");
    for (const std::string& name : kept) {
        CHECK(process.environment[name] == "1");
    }
    for (const std::string& name : hidden) {
        CHECK(!process.environment.contains(name));
    }
}

TEST_CASE_METHOD(Watched, "a ledger outlives a process killed in mid-write") {
    const pid_t writer = agent.launch({fixture("guest"), "endless"});
    LedgerReader reader = next_ledger(20);
    const double deadline = monotonic_seconds() + 20;
    while (monotonic_seconds() < deadline &&
           (process.communicators.empty() || process.communicators[0].calls.count < 1000)) {
        usleep(1000);
        reader.refresh(process, {}, false);
    }
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    reader.refresh(process, {}, true);
    const History history = process.communicators.at(0).calls.history.value_or(History{});
    const auto print = static_cast<__uint128_t>(history.shapes.at(0).operation.fingerprint);
    CHECK(history.digest.sum == static_cast<std::uint64_t>(print * history.digest.count % digest_modulus));
    CHECK(!reader.exit_status());
}

TEST_CASE("only a sealed file of our size and version is a ledger") {
    CHECK(LedgerReader::open(ledger_file(sizeof(ledger::Ledger), F_SEAL_SHRINK)));
    CHECK(!LedgerReader::open(ledger_file(sizeof(ledger::Ledger), 0)));
    CHECK(!LedgerReader::open(ledger_file(4096, F_SEAL_SHRINK)));
    CHECK(!LedgerReader::open(Descriptor()));
    Descriptor newer = ledger_file(sizeof(ledger::Ledger), F_SEAL_SHRINK);
    REQUIRE(pwrite(newer.get(), "\x7f", 1, offsetof(ledger::Ledger, version)) == 1);
    const auto reader = LedgerReader::open(newer);
    CHECK(!reader);
}

TEST_CASE("a corrupt ledger gives bounded, well-formed evidence") {
    const Descriptor file = ledger_file(sizeof(ledger::Ledger), F_SEAL_SHRINK);
    void* memory = mmap(nullptr, sizeof(ledger::Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    auto& shared = *static_cast<ledger::Ledger*>(memory);
    std::optional<LedgerReader> reader = LedgerReader::open(Descriptor(dup(file.get())));
    if (!reader) throw std::runtime_error("an empty ledger was refused");
    std::mt19937 random(7);
    const auto scribble = [&](auto& part) {
        auto* words = reinterpret_cast<std::uint32_t*>(&part);
        for (std::size_t i = 0; i < sizeof part / sizeof *words; ++i) {
            words[i] = random() % 2 ? 0 : random() >> random() % 32;
        }
    };
    shared.slots_used.set(~0U);
    scribble(shared.environment);
    Process process;
    std::size_t shown = 0;
    bool well_formed = true;
    for (int round = 0; round < 300; ++round) {
        const std::size_t slot = random() % 8;
        scribble(shared.summaries[slot]);
        scribble(shared.details[slot]);
        shared.summaries[slot].life.state.set(static_cast<ledger::State>(random() % 8));
        reader->refresh(process, {static_cast<double>(round)}, true);
        shown += process.communicators.size();
        well_formed &= std::ranges::is_sorted(process.communicators, {}, &Communicator::serial);
        for (const Communicator& seen : process.communicators) {
            const History history = seen.calls.history.value_or(History{});
            well_formed &= history.recent.size() <= 256 && seen.started <= seen.launches.count;
            well_formed &= seen.entered_at.seconds <= round && history.digest.sum < digest_modulus;
            for (const int place : history.recent) {
                well_formed &= place >= 0 && place < std::ssize(history.shapes);
            }
        }
    }
    CHECK((well_formed && shown > 0 && process.communicators.size() <= 8 + 64));
    munmap(memory, sizeof shared);
}

TEST_CASE_METHOD(Watched, "the example's inits and operations are seen on the stand-in") {
    const std::string init = GENERATE("rank", "config", "scalable", "grouped", "nonblocking");
    const std::string second = GENERATE("init", "split");
    const std::string program = BUILD_DIR "/examples/train";
    REQUIRE(run({program, "--init", init, "--second", second, "--steps", "4"},
                {"LD_LIBRARY_PATH=" BUILD_DIR "/standin", "NCCL_SOCKET_IFNAME=lo"}) == 0);
    next_ledger();
    REQUIRE(process.communicators.size() == 2);
    const Communicator& seen = process.communicators[1];
    CHECK((seen.rank == 0 && seen.size == 1 && seen.wrapped && seen.calls.count == 4));
    CHECK((seen.state == CommunicatorState::destroyed && seen.error == 0 && seen.nccl_hash != 0));
}
