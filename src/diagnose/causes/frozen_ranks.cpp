#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/condition.h"

namespace nccl_diag {

Verdict frozen_ranks(const Scene& scene, const Stall& stall, const SeatIds& frozen) {
    Verdict verdict = blame(scene, stall, frozen, Cause::rank_frozen, Hold::stuck);
    const SeatId first =
        *std::ranges::min_element(frozen, {}, [&](SeatId id) { return scene.process(id).state_since; });
    const Process& process = scene.process(first);
    const bool stopped = process.state == RunState::stopped;
    verdict.stalled_for = std::min(stall.age, scene.since(process.state_since));
    verdict.summary = fmt::format(
        "{} {} {} while the others wait in {}", scene.name(frozen), frozen.size() == 1 ? "is" : "are",
        stopped ? "stopped" : "held in the kernel", stage_of(stall.wait_for(frozen)));
    verdict.details.push_back(identity_text(scene, first) + " " + doing_text(scene, first));
    const std::string& host = scene.seat(first).host();
    verdict.next = {
        stopped ? fmt::format("Resume it with `kill -CONT {}` on {}, and find what stopped it.", process.pid,
                              host)
                : fmt::format(
                      "A file system or a driver does not answer. On {}, read `dmesg` and /proc/{}/stack.",
                      host, process.pid)};
    return verdict;
}

}  // namespace nccl_diag
