#include <algorithm>
#include <csignal>
#include <map>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

bool is_of_hardware(const FaultEvent* event) {
    return event->kind == FaultKind::gpu_error;
}

/// When a GPU fails, those linked to it report vaguer errors, and so may any GPU once its job is aborted.
bool is_of_own_gpu(const FaultEvent* event) {
    return !event->device.empty() || (is_of_hardware(event) && !event->inconclusive);
}

/// A sound GPU whose peer has exited also reports an invalid access to that peer's memory.
bool is_of_peers_memory(const FaultEvent* event) {
    return event->kind == FaultKind::gpu_unclear && event->inconclusive;
}

void name_devices(const Events& events, Verdict& verdict) {
    std::map<std::pair<std::optional<int>, std::string>, std::string> devices;
    for (const FaultEvent* event : events) {
        if (!event->device.empty())
            devices.emplace(std::pair(event->origin.rank, event->origin.host), event->device);
    }
    for (Culprit& culprit : verdict.culprits) {
        culprit.device = devices[{culprit.rank, culprit.host}];
    }
    if (verdict.culprits.empty() && !events.front()->device.empty())
        verdict.culprits.push_back({.device = events.front()->device});
    if (verdict.culprits.size() == 1) verdict.subject.name = verdict.culprits.front().device;
}

/// An error that is, or may be, the hardware's.
void add_gpu_failure(const Incident& incident, Verdicts& verdicts) {
    using enum FaultKind;
    const EventIndex& index = incident.events;
    // CUDA's own errors have no class.
    const Events program_errors = only(
        index.all(), [](const FaultEvent* event) { return is_uncaught(event) && !event->device.empty(); });
    const Onset trouble = index.onset({timed_out, link_failed, out_of_memory, killed});
    const Onset raised(program_errors);
    const bool any_killed = std::ranges::any_of(
        index.of({killed, out_of_memory}), [](const FaultEvent* event) { return event->code != SIGABRT; });
    const Events all = only(index.of({gpu_error, gpu_unclear}), [&](const FaultEvent* event) {
        if (any_killed && is_of_peers_memory(event)) return false;
        if (event->reason == Reason::nvls_failed && incident.outlived_init) return false;
        return is_of_own_gpu(event) || (trouble.precedes(*event) != true && raised.precedes(*event) != true);
    });
    if (all.empty()) return;
    const Events events =
        preferring(preferring(preferring(all, is_of_own_gpu), is_of_hardware),
                   [](const FaultEvent* event) { return !is_of_hardware(event) || !event->inconclusive; });
    const FaultEvent* first = events.front();
    const bool is_everywhere = !is_of_own_gpu(first) && incident.is_on_every_host(events);
    if (first->reason == Reason::nvls_failed || (is_everywhere && is_of_hardware(first))) {
        Verdict& verdict = verdicts.emplace_back(
            verdict_on(first->reason.value_or(Reason::gpus_fail_alike),
                       {.who = is_everywhere ? RankIds() : hosts_of(origins_of(events))}));
        if (is_everywhere) verdict.requeue = Requeue::never;
        return cite(verdict.details, events);
    }
    RankIds who = is_everywhere ? RankIds() : origins_of(events);
    if (culprits_of(who).empty() && !is_everywhere) who = origins_of(all);
    if (!is_of_own_gpu(first) && (culprits_of(who).size() > 1 || is_of_peers_memory(first)))
        who = hosts_of(who);

    // Plain `dmesg` counts seconds since the node started, so its lines may be of any day.
    const bool undated = !incident.live && std::ranges::all_of(all, [](const FaultEvent* event) {
        return !event->time && !event->from_nccl && !event->device.empty();
    });
    Verdict& verdict = verdicts.emplace_back(verdict_on(
        is_of_hardware(first) ? Reason::gpu_failed : Reason::unclear_cuda_error, {.who = std::move(who)},
        {is_of_own_gpu(first) && !undated ? Certainty::likely : Certainty::possible}));
    name_devices(events, verdict);
    cite(verdict.details, events);
    if (undated) verdict.next.push_back({Detail::date_kernel_line});
    verdict.next.push_back({is_of_hardware(first) ? Detail::usual_advice : Detail::find_faulty_kernel});
    if (!is_of_hardware(first)) verdict.requeue = Requeue::never;

    // An undated line yields to an exception that no GPU causes. CUDA's libraries raise RuntimeError.
    if (undated && std::ranges::any_of(program_errors, [](const FaultEvent* event) {
            return event->device != "RuntimeError";
        }))
        verdict.subject.summary = std::exchange(verdict.reason, Reason::undated_gpu_failure);
}

}  // namespace

void gpu_error(const Incident& incident, Verdicts& verdicts) {
    add_gpu_failure(incident, verdicts);
    const Events failed_calls = failed_cuda_calls(incident, {FaultKind::gpu_full, FaultKind::cuda_failed});
    if (failed_calls.empty()) return;
    const Events events =
        preferring(failed_calls, [](const FaultEvent* event) { return event->kind == FaultKind::gpu_full; });
    const bool full = events.front()->kind == FaultKind::gpu_full;
    Verdict& verdict = verdicts.emplace_back(verdict_on(full ? Reason::gpu_full : Reason::cuda_call_failed,
                                                        {.who = origins_of(events)},
                                                        {full ? Certainty::likely : Certainty::possible}));
    name_devices(events, verdict);
    verdict.requeue = Requeue::never;
    if (!full) verdict.next = {{Detail::find_faulty_kernel}};
    cite(verdict.details, events);
}

Events failed_cuda_calls(const Incident& incident, std::initializer_list<FaultKind> kinds) {
    const Onset timeouts = incident.events.onset({FaultKind::timed_out});
    return only(incident.events.of(kinds), [&](const FaultEvent* event) {
        const FaultEvent* first = incident.events.complaint_of(event->origin);
        if (event->inconclusive || (event->kind == FaultKind::cuda_failed && incident.outlived_init))
            return false;
        return timeouts.precedes(*event) != true &&
               (first == nullptr || first->kind != FaultKind::peer_closed);
    });
}

}  // namespace nccl_diag::rules
