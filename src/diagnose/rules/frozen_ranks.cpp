#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"

namespace nccl_diag {

Verdict frozen_ranks(const JobView& job, const Stall& stall, const ProcRefs& frozen) {
    Verdict verdict = blame(job, stall, frozen, Cause::rank_frozen, StallClass::stuck);
    const ProcRef first =
        *std::ranges::min_element(frozen, {}, [&](ProcRef id) { return job.process(id).state_since; });
    const Process& process = job.process(first);
    const bool stopped = process.state == RunState::stopped;
    verdict.stalled_for = std::min(stall.age, job.since(process.state_since));
    verdict.summary = fmt::format(
        "{} {} {} while the others wait in {}", job.name(frozen), frozen.size() == 1 ? "is" : "are",
        stopped ? "stopped" : "held in the kernel", stage_of(stall.wait_for(frozen)));
    verdict.details.push_back(identity_text(job, first) + " " + doing_text(job, first));
    const std::string& host = job.at(first).host();
    verdict.next = {
        stopped ? fmt::format("Resume it with `kill -CONT {}` on {}, and find what stopped it.", process.pid,
                              host)
                : fmt::format(
                      "A file system or a driver does not answer. On {}, read `dmesg` and /proc/{}/stack.",
                      host, process.pid)};
    return verdict;
}

}  // namespace nccl_diag
