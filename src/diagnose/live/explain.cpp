#include "diagnose/live/explain.h"

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"

namespace nccl_diag {
namespace {

/// A device's error may come this long before the last rank runs out of things to do.
constexpr Seconds error_lead = 30;

ProcRefs in_condition(const JobView& job, const ProcRefs& ids, Condition condition) {
    ProcRefs found;
    std::ranges::copy_if(ids, std::back_inserter(found),
                         [&](ProcRef id) { return condition_of(job, id) == condition; });
    return found;
}

/// Whether it is awaited only because NCCL itself holds it or has failed it.
bool is_held_by_nccl(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (job.dead(id)) return died_of_an_error(process);
    // Without the profiler, a rank that waits for its GPU may be inside an operation that others have left.
    const bool may_be_inside = waits_for_gpu(job, id) && !holds_own_gpu(process);
    return std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
        return comm.in_call || comm.error != 0 || (may_be_inside && !sees_gpu(comm));
    });
}

/// If most of a communicator's ranks have finished with it, the fault is with the few that still wait there.
std::optional<Verdict> waits_after_the_end(const JobView& job, const Stall& stall, const ProcRefs& awaited) {
    if (awaited.empty() || stall.wait_for(awaited).kind != WaitKind::collective ||
        std::ranges::any_of(awaited, [&](ProcRef id) { return job.failed(id); }))
        return std::nullopt;
    std::optional<Verdict> verdict = extra_collective(job, awaited.front());
    if (!verdict) return std::nullopt;
    const Verdict waits = blame(job, stall, awaited, verdict->cause, StallClass::forever);
    verdict->details.insert(verdict->details.begin(), waits.details.front());
    verdict->stall_class = waits.stall_class;
    verdict->stalled_for = waits.stalled_for;
    return verdict;
}

std::optional<Verdict> transport_fault(const JobView& job, const Stall& stall, const ProcRefs& dead) {
    const ProcRefs everyone = stall.everyone();
    const bool held = std::ranges::all_of(stall.roots, [&](ProcRef id) { return is_held_by_nccl(job, id); });
    if (held && moves_bytes(job, stall)) return std::nullopt;
    // A rank that is merely late is not explained by an error elsewhere, nor one that works by an error at
    // all.
    ProcRefs suspects = held ? everyone : in_condition(job, stall.roots, Condition::idle);
    if (!held)
        std::erase_if(suspects, [&](ProcRef id) { return present_wait(job.process(id)) == KnownWait::none; });
    std::optional<Verdict> verdict =
        hardware_fault(job, suspects, suspects, job.now() + -(stall.age + error_lead));
    if (!verdict && held) verdict = setup_mismatch(job, everyone, true);
    if (!verdict && held) verdict = network_fault(job, everyone);
    if (!verdict && held) verdict = setup_mismatch(job, everyone);
    if (!verdict) return std::nullopt;

    const Verdict waits = blame(job, stall, stall.roots, verdict->cause,
                                dead.empty() ? StallClass::stuck : StallClass::forever);
    verdict->details.insert(verdict->details.begin(), waits.details.front());
    verdict->stall_class = waits.stall_class;
    verdict->stalled_for = waits.stalled_for;
    return verdict;
}

Verdict explain_without_roots(const JobView& job, const Stall& stall) {
    if (!moves_bytes(job, stall)) {
        if (auto verdict = deadlock(job, stall)) return *verdict;
    }
    const auto unplaced = std::ranges::find_if(stall.waits, &Wait::unplaced);
    if (unplaced != stall.waits.end() && !unplaced->missing_ranks.empty()) return absent_ranks(job, stall);
    if (auto verdict = transport_fault(job, stall, {})) return *verdict;
    const Wait* inside = stall.inside();
    return unexplained(job, stall,
                       unplaced != stall.waits.end() ? *unplaced
                       : inside != nullptr           ? *inside
                                                     : stall.waits.front());
}

}  // namespace

Verdict explain(const JobView& job, const Stall& stall) {
    if (auto verdict = failed_setup(job, stall)) return *verdict;
    if (stall.roots.empty()) return explain_without_roots(job, stall);

    ProcRefs sure = stall.surely_awaited();
    if (sure.empty() && stall.roots.size() <= stall.wait_for(stall.roots).needed) sure = stall.roots;
    if (auto verdict = waits_after_the_end(job, stall, sure)) return *verdict;
    const ProcRefs dead = in_condition(job, sure, Condition::dead);
    if (!std::ranges::all_of(dead, [&](ProcRef id) { return died_of_an_error(job.process(id)); })) {
        return dead_ranks(job, stall, dead);
    }
    if (const ProcRefs lost = in_condition(job, sure, Condition::unreachable); !lost.empty())
        return lost_nodes(job, stall, lost);
    if (const ProcRefs stopped = in_condition(job, sure, Condition::stopped); !stopped.empty())
        return frozen_ranks(job, stall, stopped);
    if (auto verdict = transport_fault(job, stall, dead)) return *verdict;
    if (!dead.empty()) return dead_ranks(job, stall, dead);
    if (const ProcRefs held = in_condition(job, sure, Condition::in_kernel);
        !held.empty() && in_condition(job, stall.roots, Condition::working).empty()) {
        return frozen_ranks(job, stall, held);
    }
    return absent_ranks(job, stall);
}

std::optional<Verdict> explain_failure(const JobView& job) {
    if (auto verdict = setup_failure(job, job.procs())) return verdict;
    if (auto verdict = fatal_death(job)) return verdict;
    ProcRefs failed;
    std::ranges::copy_if(job.procs(), std::back_inserter(failed), [&](ProcRef id) {
        const Process& process = job.process(id);
        return job.dead(id) && process.exit->at >= job.recovered_at() && died_of_an_error(process);
    });
    if (failed.empty()) return std::nullopt;
    if (auto verdict = hardware_fault(job, failed, job.ranks(), job.recovered_at())) return verdict;
    if (only_felt_cancellation(job, failed)) return std::nullopt;
    if (auto verdict = setup_mismatch(job, failed, true)) return verdict;
    if (auto verdict = network_fault(job, job.ranks())) return verdict;
    if (auto verdict = setup_mismatch(job, failed)) return verdict;

    Verdict verdict{.cause = Cause::unknown,
                    .certainty = Certainty::possible,
                    .summary = "NCCL returned an error to " + job.short_name(failed),
                    .next = {"Run again with NCCL_DEBUG=INFO, and read the lines before the first warning."}};
    const ProcRef first = *std::ranges::min_element(failed, {}, [&](ProcRef id) {
        const auto& events = job.process(id).log.events;
        return events.empty() ? job.now() : events.front().at;
    });
    if (const auto& events = job.process(first).log.events; !events.empty()) {
        verdict.details = {job.name({first}) + " was told first: " + events.front().text};
    }
    return verdict;
}

}  // namespace nccl_diag
