
#include "diagnose/live/condition.h"
#include "diagnose/logged/log_index.h"
#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

std::optional<Verdict> by_timeouts(const Incident& incident) {
    if (!incident.events.has({FaultKind::timed_out, FaultKind::watchdog_stuck})) return std::nullopt;
    Verdict verdict{.reason = incident.events.has({FaultKind::timed_out}) ? Reason::timed_out
                                                                          : Reason::watchdog_stuck};
    cite_timeouts(verdict.details, incident.events);
    return verdict;
}

/// nccl-tests has begun its table, and printed no row or was cancelled before the last.
std::optional<Verdict> by_test_table(const Incident& incident) {
    using enum FaultKind;
    const Events runs = incident.events.of({test_began, test_passed, test_wrong});
    if (runs.empty() || runs.back()->kind != test_began || incident.events.has({nccl_failed}))
        return std::nullopt;
    const FaultEvent* table = runs.back();
    // People cancel a test that hangs, but a time limit also ends one that is only long.
    const Events cancels = incident.events.of({cancelled});
    const auto is_by_rule = [](const FaultEvent* event) {
        return event->reason == Reason::time_limit || event->reason == Reason::preempted;
    };
    if (table->code != 0 && (cancels.empty() || std::ranges::any_of(cancels, is_by_rule)))
        return std::nullopt;
    Verdict verdict{.reason = Reason::test_stalled, .subject = {.count = table->code}};
    cite(verdict.details, {table});
    return verdict;
}

std::optional<Verdict> by_stacks(const Incident& incident) {
    const ProcRefs blocked = only(incident.procs, [&](ProcRef id) {
        const std::optional<KnownWait> wait = present_wait(incident.job.process(id));
        return (wait == KnownWait::cuda || wait == KnownWait::nccl) && !is_in_init(incident.job.process(id));
    });
    if (blocked.size() < 2) return std::nullopt;
    Verdict verdict{.reason = Reason::stacks_wait, .subject = {.count = std::ssize(blocked)}};
    cite_stack(verdict.details, incident.job, blocked.front());
    return verdict;
}

}  // namespace

Verdict verdict_on_open_wait(const Incident& incident, const OpenWait& wait) {
    const Reason reason = !wait.all_inside ? Reason::awaited_unknown
                          : wait.moving    ? Reason::data_still_moves
                          : wait.presumed  ? Reason::all_wait_for_gpus
                                           : Reason::all_inside;
    Verdict verdict =
        verdict_on(reason, {.site = wait.site, .count = wait.inside, .total = wait.total}, wait.support);
    if (incident.live || wait.all_inside) verdict.next = {{Detail::usual_advice}};
    if (reason == Reason::all_wait_for_gpus) {
        const std::optional<RunningKernels>& kernels = incident.job.process(wait.procs.front()).kernels;
        if (!kernels || kernels->names.empty())
            verdict.next.insert(verdict.next.end(),
                                {{Detail::name_kernel, {.who = {incident.job.id_of(wait.procs.front())}}},
                                 {Detail::try_gpu_probe}});
    }
    if (!incident.live) verdict.next.push_back({Detail::capture_more});
    return verdict;
}

void collective_stall(const Incident& incident, Verdicts& verdicts) {
    const std::optional<OpenWait>& wait = incident.open_wait;
    if (wait && !wait->site.before_operations()) verdicts.push_back(verdict_on_open_wait(incident, *wait));
    if (wait || incident.live) return;
    for (const auto sign_of_stall : {by_timeouts, by_test_table, by_stacks}) {
        std::optional<Verdict> verdict = sign_of_stall(incident);
        if (!verdict) continue;
        verdict->certainty = Certainty::possible;
        verdict->next = {{Detail::capture_more}};
        return verdicts.push_back(std::move(*verdict));
    }
}

}  // namespace nccl_diag::rules
