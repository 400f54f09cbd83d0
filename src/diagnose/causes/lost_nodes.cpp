#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "evidence/wording.h"

namespace nccl_diag {

Verdict lost_nodes(const Scene& scene, const Stall& stall, const SeatIds& unreachable) {
    Verdict verdict = blame(scene, stall, unreachable, Cause::node_lost, Hold::stuck);
    std::vector<std::string> hosts;
    Seconds silence = 0;
    for (const SeatId id : unreachable) {
        hosts.push_back(scene.seat(id).host());
        silence = std::max(silence, scene.since(scene.seat(id).task->heard_at));
    }
    verdict.certainty = Certainty::likely;
    verdict.stalled_for = std::min(stall.age, silence);
    verdict.summary = fmt::format("{} went silent, with {}", list_text(hosts), scene.short_name(unreachable));
    verdict.details.push_back(fmt::format("not even its kernel has answered for {}", duration_text(silence)));
    verdict.next = {fmt::format(
        "Check power and network with `scontrol show node {0}`, and run again with --exclude={0}.",
        hosts.front())};
    return verdict;
}

}  // namespace nccl_diag
