#include "diagnose/requeue.h"

#include <algorithm>
#include <csignal>
#include <set>

#include "events/gpu_errors.h"
#include "evidence/roster.h"

namespace nccl_diag {
namespace {

template <class Test>
bool any_culprit(const Evidence& evidence, const Verdict& verdict, Test test) {
    const std::set<Culprit> culprits(verdict.culprits.begin(), verdict.culprits.end());
    return std::ranges::any_of(roster_of(evidence), [&](const RankProcess& proc) {
        return culprits.contains({.rank = proc.rank, .host = proc.host()}) && test(*proc.process);
    });
}

std::set<std::string> hosts_of_step(const Evidence& evidence) {
    std::set<std::string> hosts;
    for (const Task& task : evidence.tasks) {
        hosts.insert(task.node);
    }
    return hosts;
}

bool killed_from_outside(const Process& process) {
    return process.exit && !process.exit->out_of_memory &&
           (process.exit->signal == SIGKILL || process.exit->signal == SIGBUS);
}

}  // namespace

std::optional<std::vector<std::string>> nodes_to_avoid(const Evidence& evidence, const Verdict& verdict) {
    std::set<std::string> hosts;
    for (const Culprit& culprit : verdict.culprits) {
        if (!culprit.host.empty()) hosts.insert(culprit.host);
    }
    const std::vector<std::string> blamed(hosts.begin(), hosts.end());
    const std::vector<std::string> none;
    switch (verdict.cause) {
        case Cause::gpu_error:
            if (is_of_sound_gpu(verdict)) return std::nullopt;
            return blamed;
        case Cause::node_lost:
        case Cause::network_unreachable:
        case Cause::rdma_error:
            return blamed;
        // A set-up that is wrong on every node is the job's own.
        case Cause::wrong_interface:
        case Cause::transport_mismatch:
        case Cause::version_mismatch:
        case Cause::shm_exhausted:
        case Cause::memlock_limit:
            if (hosts.empty() || hosts == hosts_of_step(evidence)) return std::nullopt;
            return blamed;
        case Cause::rank_frozen:
            return any_culprit(evidence, verdict,
                               [](const Process& process) { return process.state == RunState::in_kernel; })
                       ? blamed
                       : none;
        case Cause::rank_died:
            if (!any_culprit(evidence, verdict, killed_from_outside)) return std::nullopt;
            return none;
        case Cause::rank_missing:
        case Cause::rank_behind:
        case Cause::p2p_stall:
        case Cause::init_stall:
        case Cause::collective_stall:
            return none;
        case Cause::healthy:
        case Cause::unknown:
        case Cause::straggler:
        case Cause::collective_mismatch:
        case Cause::init_mismatch:
        case Cause::deadlock:
        case Cause::duplicate_gpu:
        case Cause::bad_env:
            break;
    }
    return std::nullopt;
}

}  // namespace nccl_diag
