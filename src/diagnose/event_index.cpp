#include "diagnose/event_index.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace nccl_diag {
namespace {

/// Nodes' clocks differ by this much, and some stamps have whole seconds.
constexpr Seconds clock_spread = 2;
/// Programs stamp in different zones, which are at least half an hour apart.
constexpr Seconds nearest_zone = 1500;

}  // namespace

bool is_complaint(const FaultEvent* event) {
    using enum FaultKind;
    constexpr std::array kinds{
        init_refused,      operations_differ, gpu_full,    cuda_failed,  p2p_failed,        link_failed,
        rdma_error,        connect_failed,    peer_closed, nccl_failed,  rendezvous_failed, clients_missing,
        store_unreachable, id_awaited,        key_awaited, ranks_absent, timed_out,         watchdog_stuck};
    return std::ranges::count(kinds, event->kind) != 0;
}

bool is_uncaught(const FaultEvent* event) {
    return event->kind == FaultKind::exception && event->code == 1;
}

EventIndex::EventIndex(Events events) : events_(std::move(events)) {
    for (const FaultEvent* event : events_) {
        shows_trouble_ = shows_trouble_ || is_complaint(event) || event->kind == FaultKind::cancelled;
        if (!is_complaint(event)) continue;
        if (event->origin.rank) complaint_of_rank_.emplace(*event->origin.rank, event);
        if (event->origin.process) complaint_of_process_.emplace(*event->origin.process, event);
    }
    end_ = onset({FaultKind::timed_out, FaultKind::cancelled});
    cancellation_ = onset({FaultKind::cancelled});
    error_came_first_ = std::ranges::any_of(
        of({FaultKind::peer_closed, FaultKind::nccl_failed}),
        [&](const FaultEvent* event) { return !event->from_nccl && end_.precedes(*event) != true; });
}

Events EventIndex::of(std::initializer_list<FaultKind> kinds) const {
    Events found;
    std::ranges::copy_if(events_, std::back_inserter(found), [&](const FaultEvent* event) {
        return std::ranges::count(kinds, event->kind) != 0;
    });
    return found;
}

bool EventIndex::may_follow_the_end(const FaultEvent& event) const {
    return !error_came_first_ && (!end_.precedes(event).has_value() || cancellation_.precedes(event) == true);
}

const FaultEvent* EventIndex::complaint_of(const RankId& id) const {
    if (id.rank && complaint_of_rank_.contains(*id.rank)) return complaint_of_rank_.at(*id.rank);
    if (id.process && complaint_of_process_.contains(*id.process))
        return complaint_of_process_.at(*id.process);
    return nullptr;
}

Onset::Onset(const Events& events) {
    for (const FaultEvent* event : events) {
        first_in_file_.emplace(event->quote.file, event);
        if (event->time) first_time_ = std::min(first_time_.value_or(*event->time), *event->time);
    }
}

std::optional<bool> Onset::precedes(const FaultEvent& event) const {
    if (first_in_file_.empty()) return false;
    const Seconds lead = event.time && first_time_ ? *event.time - *first_time_ : 0;
    const auto own = first_in_file_.find(event.quote.file);
    if (own == first_in_file_.end()) {
        if (std::abs(lead) <= clock_spread) return std::nullopt;
        return lead > 0;
    }
    // Buffered lines come late, so stamps that clearly differ count for more than the order of lines.
    const FaultEvent& first = *own->second;
    if (first.time && std::abs(lead) > clock_spread && std::abs(lead) < nearest_zone) return lead > 0;
    return first.quote.line < event.quote.line;
}

}  // namespace nccl_diag
