#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>

#include "host/processes.h"
#include "util/files.h"
#include "util/strings.h"
#include "watched_task.h"

using namespace nccl_diag;

namespace {

/// A loopback port that others may share, as NCCL's is. It takes no queries until it listens.
struct SharedPort {
    Descriptor socket{::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    int number = 0;

    SharedPort() {
        const int on = 1;
        setsockopt(socket.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
        sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        REQUIRE(bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
        getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
        number = ntohs(address.sin_port);
    }
};

std::string recorders_script(const SharedPort& port, const std::string& settings, const std::string& dump) {
    return "cd $FOLDER; mkdir -p .cache/torch; echo older. >" + dump + "; HOME=$FOLDER " + settings +
           " TORCH_NCCL_DEBUG_INFO_PIPE_FILE=$FOLDER/ask. NCCL_RAS_ADDR=127.0.0.1:" +
           std::to_string(port.number) +
           " exec python3 " SOURCE_DIR "/tests/unit/agent/recorders_subject.py " BUILD_DIR
           "/standin/libnccl.so.2 " +
           dump;
}

/// The files that the agent has kept once it has been told of a stall and has then ended the rank.
std::vector<std::string> consult_and_end(WatchedTask& job) {
    REQUIRE(job.until([&] {
        const auto& seen = job.rank().communicators;
        return !seen.empty() && seen[0].state == CommunicatorState::ready;
    }));
    job.send(DumpRecorders{});
    job.send(Capture{1});
    REQUIRE(job.until([&] { return job.updates.back().captured == 1; }));
    // The agent reaps a child only when it next starts one.
    const auto is_dead = [](int pid) {
        return ProcessTable().stat(pid).value_or(ProcessStat{.state = 'X'}).dead();
    };
    REQUIRE(
        job.until([&] { return std::ranges::all_of(ProcessTable().children(job.agent->pid()), is_dead); }));
    // A rank that is asked for its flight recorder logs an error, and this one might have gone on.
    const std::string folder = job.folder.path() + "/reports/7.0";
    CHECK(!read_file(folder + "/flight-recorder_5"));

    job.send(Terminate{.kill_wait = 30, .dump_first = true});
    REQUIRE(job.until_agent_has_left());
    CHECK(contains(read_file(folder + "/flight-recorder_5").value_or(""), "the stall"));
    std::vector<std::string> kept = folder_entries(folder);
    std::erase_if(kept, [](const std::string& name) { return name.starts_with('.'); });
    return kept;
}

}  // namespace

TEST_CASE("the flight recorder's new dump is kept from wherever PyTorch puts it, and RAS's answer") {
    const auto [settings, dump] = GENERATE(std::pair("", ".cache/torch/comm_lib_trace_rank_5"),
                                           std::pair("TORCH_NCCL_DEBUG_INFO_TEMP_FILE=mine-", "mine-5"));
    const SharedPort port;
    WatchedTask job({.script = recorders_script(port, settings, dump)});
    CHECK(consult_and_end(job) == std::vector<std::string>{"flight-recorder_5", "ras-2.txt"});
    CHECK(read_file(job.folder.path() + "/reports/7.0/ras-2.txt") == "You asked for VERBOSE STATUS\n");
    CHECK(read_file(job.folder.path() + "/" + dump));
    CHECK(access((job.folder.path() + "/ask.5.pipe").c_str(), F_OK) != 0);
}

TEST_CASE("RAS is not asked where another job may answer") {
    const SharedPort port;
    REQUIRE(listen(port.socket.get(), 8) == 0);
    WatchedTask job({.script = recorders_script(port, "TORCH_FR_DUMP_TEMP_FILE=$FOLDER/d", "d5")});
    CHECK(consult_and_end(job) == std::vector<std::string>{"flight-recorder_5"});
    CHECK(accept(port.socket.get(), nullptr, nullptr) < 0);
}
