#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "util/format.h"

namespace nccl_diag {

Verdict lost_nodes(const JobView& job, const Stall& stall, const ProcRefs& unreachable) {
    Verdict verdict = blame(job, stall, unreachable, Cause::node_lost, StallClass::stuck);
    std::vector<std::string> hosts;
    Seconds silence = 0;
    for (const ProcRef id : unreachable) {
        hosts.push_back(job.at(id).host());
        silence = std::max(silence, job.since(job.at(id).task->heard_at));
    }
    verdict.certainty = Certainty::likely;
    verdict.stalled_for = std::min(stall.age, silence);
    verdict.summary = fmt::format("{} went silent, with {}", list_text(hosts), job.short_name(unreachable));
    verdict.details.push_back(fmt::format("not even its kernel has answered for {}", duration_text(silence)));
    verdict.next = {fmt::format(
        "Check power and network with `scontrol show node {0}`, and run again with --exclude={0}.",
        hosts.front())};
    return verdict;
}

}  // namespace nccl_diag
