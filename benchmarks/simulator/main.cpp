// Many agents in one process, for benchmarks/scale.py. Prints "connected" once all are. A byte on standard
// input makes the fault happen, and its end ends the program.

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <span>
#include <thread>

#include "simulated_agent.h"
#include "util/named_arguments.h"

namespace nccl_diag::simulator {
namespace {

/// Every agent has a turn this often, and the turns are spread evenly, as those of many nodes would be.
constexpr Seconds round_time = 0.04;
constexpr std::size_t agents_per_poll = 16;

void take_turns(std::span<SimulatedAgent> agents) {
    PollSet polled;
    for (const SimulatedAgent& agent : agents) {
        agent.watch(polled);
    }
    polled.wait({});
    for (SimulatedAgent& agent : agents) {
        agent.turn(polled, clock_now());
    }
}

void run_round(std::span<SimulatedAgent> agents) {
    const Moment began = clock_now();
    for (std::size_t first = 0; first < agents.size(); first += agents_per_poll) {
        const double share = static_cast<double>(first) / static_cast<double>(agents.size());
        std::this_thread::sleep_for(std::chrono::duration<double>(began + round_time * share - clock_now()));
        take_turns(agents.subspan(first, std::min(agents_per_poll, agents.size() - first)));
    }
}

void simulate(NamedArguments given) {
    const std::map<std::string, Fault> faults = {{"behind", Fault::behind},
                                                 {"mismatch", Fault::mismatch},
                                                 {"missing", Fault::missing},
                                                 {"inside", Fault::inside}};
    Job job(given.number("--tasks", 1), given.number("--ranks-per-task", 1), given.number("--culprit", 0),
            faults.at(given.text("--fault")), clock_now());
    const std::string collector = given.text("--collector");
    given.refuse_the_rest();
    const char* key = std::getenv("NCCL_DIAG_KEY");
    if (key == nullptr) throw std::invalid_argument("NCCL_DIAG_KEY is required");

    std::vector<SimulatedAgent> agents;
    agents.reserve(job.tasks());
    for (int task = 0; task < job.tasks(); ++task) {
        agents.emplace_back(job, task, collector, key);
    }
    for (bool all_connected = false;; run_round(agents)) {
        if (!all_connected && std::ranges::all_of(agents, &SimulatedAgent::connected)) {
            all_connected = true;
            fmt::print("connected\n");
            std::fflush(stdout);
        }
        pollfd input{STDIN_FILENO, POLLIN, 0};
        if (poll(&input, 1, 0) <= 0) continue;
        if (char letter = 0; read(STDIN_FILENO, &letter, 1) != 1) std::_Exit(0);
        job.hang(clock_now());
    }
}

}  // namespace
}  // namespace nccl_diag::simulator

int main(int argc, char** argv) try {
    nccl_diag::simulator::simulate(nccl_diag::NamedArguments({argv + 1, argv + argc}));
} catch (const std::exception& error) {
    std::fprintf(stderr, "simulated_agents: %s\n", error.what());
    return 2;
}
