#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"
#include "diagnose/policy.h"
#include "evidence/wording.h"
#include "stacks/places.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

/// Whether the ranks are joined by nothing but the GPUs' own links.
bool only_peer_to_peer(const JobView& job, const ProcRefs& ranks) {
    return std::ranges::all_of(ranks, [&](ProcRef id) {
        const auto& links = job.process(id).log.links;
        return !links.empty() &&
               std::ranges::all_of(links, [](auto& link) { return link.starts_with("P2P"); });
    });
}

void add_stages(const JobView& job, const ProcRefs& ranks, Verdict& verdict) {
    std::map<InitStage, ProcRefs> at_stage;
    for (const ProcRef id : ranks) {
        if (const InitStage stage = job.process(id).log.stage; stage != InitStage::none)
            at_stage[stage].push_back(id);
    }
    for (const auto& [stage, ids] : at_stage) {
        verdict.details.push_back(fmt::format("{} got as far as {}", job.short_name(ids), stage_text(stage)));
    }
}

/// Before the rendezvous NCCL makes a CUDA context and loads or compiles its kernels, which can take minutes.
bool is_starting_up(const Process& process) {
    const InitStage stage = process.log.stage;
    const Stacks* stacks = present_stacks(process);
    return stage != InitStage::none && stage < InitStage::rendezvous &&
           (stacks == nullptr || std::ranges::none_of(stacks->threads, meets_peers));
}

/// Start-up is work until it has lasted as long as other work may go unmentioned, twice over.
Verdict slow_start(const JobView& job, const Wait& wait, const ProcRefs& starting, Verdict verdict) {
    verdict.stall_class = StallClass::working;
    verdict.summary = fmt::format("NCCL is still starting CUDA and its network for {}", job.name(starting));
    if (verdict.stalled_for < 2 * told_after(verdict, job.evidence().thresholds)) return verdict;
    verdict.stall_class = std::min(StallClass::stuck, wait.max_class);
    verdict.certainty = Certainty::likely;
    if (starting.size() < wait.waiters.size()) verdict.culprits = job.culprits(starting);
    verdict.next = {
        fmt::format("Check that `nvidia-smi` and `ibv_devinfo` answer on {}, and read its `dmesg`.",
                    job.at(starting.front()).host())};
    return verdict;
}

void add_first_warning(const JobView& job, const Stall& stall, Verdict& verdict) {
    for (const ProcRef id : stall.everyone()) {
        for (const Event& event : job.process(id).log.events) {
            if (job.since(event.at) > stall.age + min_wait) continue;
            verdict.details.push_back(fmt::format("NCCL told {}: {}", job.short_name({id}), event.text));
            return;
        }
    }
}

}  // namespace

bool moves_bytes(const JobView& job, const Stall& stall) {
    return std::ranges::any_of(stall.waits, [&](const Wait& wait) {
        return wait.all_inside() && std::ranges::any_of(wait.waiters, [&](ProcRef id) {
                   const Process& process = job.process(id);
                   if (!process.activity) return false;
                   const Activity& activity = *process.activity;
                   const bool on_gpu = !wait.before_operations() && gpu_is_busy(process);
                   return on_gpu || (activity.network_at && activity.until - *activity.network_at < 3);
               });
    });
}

Verdict unexplained(const JobView& job, const Stall& stall, const Wait& wait) {
    Verdict verdict{.cause = wait.before_operations() ? Cause::init_stall : Cause::collective_stall,
                    .certainty = Certainty::possible,
                    .details = waits_text(job, stall, wait),
                    .stall_class = std::min(StallClass::stuck, wait.max_class),
                    .stalled_for = stall.age};
    if (wait.before_operations()) add_stages(job, wait.waiters, verdict);
    add_first_warning(job, stall, verdict);
    if (!wait.all_inside()) {
        verdict.summary = fmt::format("{} does not advance, and the evidence does not show whom it waits for",
                                      stage_of(wait));
        if (wait.guessed)
            verdict.details.push_back(
                fmt::format("its ranks {} have not entered, and may run outside this step",
                            ranges_text(wait.missing_ranks)));
        verdict.next = {
            "Compare the stacks of the ranks that are not waiting with those of the ranks that are."};
        return verdict;
    }
    ProcRefs starting;
    std::ranges::copy_if(wait.waiters, std::back_inserter(starting), [&](ProcRef id) {
        return wait.before_operations() && is_starting_up(job.process(id));
    });
    if (!starting.empty()) return slow_start(job, wait, starting, std::move(verdict));
    if (moves_bytes(job, stall)) {
        verdict.stall_class = StallClass::working;
        verdict.summary = fmt::format("{} is slow, but data still moves", stage_of(wait));
        return verdict;
    }
    for (const ProcRef id : wait.waiters) {
        const auto& activity = job.process(id).activity;
        if (activity && activity->network_at)
            verdict.stalled_for = std::min(verdict.stalled_for, job.since(*activity->network_at));
    }
    verdict.certainty = Certainty::likely;
    verdict.summary = fmt::format("all ranks are inside {} and nothing moves", stage_of(wait));
    if (wait.presumed) {
        verdict.summary =
            fmt::format("all ranks wait for their GPUs after issuing {}, and nothing moves", stage_of(wait));
        // Where the probe cannot see a wait for the GPU end, each look may have found a new one.
        if (!std::ranges::all_of(wait.waiters, [&](ProcRef id) { return job.process(id).driver_probed; }))
            verdict.stall_class = StallClass::working;
    }
    if (!wait.before_operations() && only_peer_to_peer(job, wait.waiters)) {
        verdict.cause = Cause::p2p_stall;
        verdict.summary += " between their GPUs";
        verdict.next = {
            "Run again with NCCL_P2P_DISABLE=1. If that works, check PCIe ACS and the IOMMU on the node."};
    } else {
        verdict.next = {
            "Run again with NCCL_IB_DISABLE=1, then with NCCL_P2P_DISABLE=1: the one that works names the "
            "transport at fault. If neither does, try other nodes."};
    }
    if (wait.presumed)
        verdict.next.emplace_back(
            "A kernel of your own that never ends looks the same. With probe=gpu its rank is named.");
    return verdict;
}

}  // namespace nccl_diag
