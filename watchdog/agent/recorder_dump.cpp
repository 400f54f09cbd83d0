#include "agent/recorder_dump.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/flight_recorder.h"
#include "agent/local_evidence.h"
#include "agent/ras.h"
#include "host/containers.h"

namespace nccl_diag {
namespace {

/// RAS takes up to 10 s when a rank is stopped.
constexpr Seconds recorder_timeout = 15;
constexpr Seconds dump_save_timeout = 15;

/// The probe's record also has what the program has set since it started.
Variables variables_in_effect(const Process& process) {
    Variables variables = process.environment;
    variables.merge(ProcessTable().environment(process.pid));
    return variables;
}

void keep_flight_records(const AgentOptions& options, const std::vector<const Process*>& ranks) {
    join_container_if_closed(ranks.front()->pid);
    std::vector<DumpRequest> requests;
    for (const Process* rank : ranks) {
        if (auto request = request_dump(rank->pid, variables_in_effect(*rank)))
            requests.push_back(std::move(*request));
    }
    const Moment deadline = clock_now() + recorder_timeout;
    while (!requests.empty() && clock_now() < deadline) {
        usleep(200'000);
        std::erase_if(requests, [&](DumpRequest& request) {
            const auto dump = request.answer();
            if (dump) save_in_step_folder(options, fmt::format("flight-recorder_{}", request.rank), *dump);
            return dump.has_value();
        });
    }
}

/// RAS knows nothing of a communicator before its init has ended.
bool is_known_to_ras(const Process* process) {
    return std::ranges::count(process->communicators, CommunicatorState::ready, &Communicator::state) > 0;
}

void keep_ras_status(const AgentOptions& options, const Process& rank) {
    const auto listener = own_ras_listener(options, rank.pid, variables_in_effect(rank));
    const std::string status = listener ? ras_status(*listener, clock_now() + recorder_timeout) : "";
    if (!status.empty()) save_in_step_folder(options, fmt::format("ras-{}.txt", options.task), status);
}

}  // namespace

RecorderDump::RecorderDump(const AgentOptions& options, const ProcessTree& tree, Recorder recorder,
                           const std::vector<int>& pids) {
    std::vector<const Process*> ranks;
    for (const WatchedProcess& watched : tree.processes()) {
        const Process& process = watched.process;
        const bool chosen = pids.empty() || std::ranges::count(pids, process.pid) != 0;
        if (chosen && watched.alive() && process.nccl_loaded && process.state == RunState::running)
            ranks.push_back(&process);
    }
    const auto in_child = [&](const auto& work) {
        children_.push_back(std::make_unique<Child>(recorder_timeout + dump_save_timeout, [&] {
            work();
            return std::string();
        }));
    };
    if (recorder == Recorder::flight_recorder && !ranks.empty())
        in_child([&] { keep_flight_records(options, ranks); });
    const auto known = std::ranges::find_if(ranks, is_known_to_ras);
    if (recorder == Recorder::ras && known != ranks.end())
        in_child([&] { keep_ras_status(options, **known); });
}

bool RecorderDump::finished() {
    std::erase_if(children_, [](const auto& child) { return child->finished(); });
    return children_.empty();
}

}  // namespace nccl_diag
