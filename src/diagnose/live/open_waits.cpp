#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/observations.h"
#include "diagnose/policy.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

/// Before the rendezvous NCCL makes a CUDA context and loads or compiles its kernels, which can take minutes.
bool is_starting_up(const Process& process) {
    const InitStage stage = process.log.stage;
    const Stacks* stacks = present_stacks(process);
    return stage != InitStage::none && stage < InitStage::rendezvous &&
           (stacks == nullptr || std::ranges::none_of(stacks->threads, meets_peers));
}

void cite_first_warning(const JobView& job, const Stall& stall, Details& details) {
    for (const ProcRef id : stall.everyone()) {
        for (const FaultEvent& event : job.process(id).log.events) {
            if (job.since(event.at) <= stall.age + min_wait) return cite(details, event.quote, job.id_of(id));
        }
    }
}

}  // namespace

OpenWait open_wait(const JobView& job, const Stall& stall, const Wait& wait) {
    OpenWait open{.site = site_of(job, wait),
                  .procs = wait.waiters,
                  .all_inside = wait.all_inside(),
                  .presumed = wait.presumed,
                  .support = {Certainty::possible, describe_waits(job, stall, wait),
                              std::min(StallClass::stuck, wait.max_class), stall.age}};
    Support& support = open.support;
    cite_first_warning(job, stall, support.details);
    if (!open.all_inside) {
        if (wait.guessed)
            support.details.push_back({Detail::may_run_elsewhere, {.numbers = wait.missing_ranks}});
        return open;
    }

    if (wait.before_operations())
        open.starting =
            job.ids_of(only(wait.waiters, [&](ProcRef id) { return is_starting_up(job.process(id)); }));
    open.moving = open.starting.empty() && moves_bytes(job, stall);
    // Start-up is work until it has lasted twice as long as other work may go unreported.
    const Seconds start_up_timeout =
        2 * reported_after({.stall_class = StallClass::working}, job.evidence().thresholds);
    if (open.moving || (!open.starting.empty() && stall.age < start_up_timeout)) {
        support.stall_class = StallClass::working;
        return open;
    }

    support.certainty = Certainty::likely;
    if (!open.starting.empty()) return open;
    open.may_be_p2p = !wait.before_operations();
    for (const ProcRef id : wait.waiters) {
        const Process& process = job.process(id);
        if (process.activity && process.activity->network_at)
            support.stalled_for = std::min(support.stalled_for, job.since(*process.activity->network_at));
        // Where the probe cannot see a wait for the GPU end, each look may have found a new one.
        if (wait.presumed && !process.driver_probed) support.stall_class = StallClass::working;
    }
    return open;
}

}  // namespace nccl_diag
