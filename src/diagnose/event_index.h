#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "evidence/event.h"

namespace nccl_diag {

using Events = std::vector<const FaultEvent*>;

/// When the first of some events came. Lines of one file have an order; those of several only by their
/// stamps.
class Onset {
  public:
    Onset() = default;
    explicit Onset(const Events& events);

    /// Nothing if the evidence does not show which came first.
    std::optional<bool> precedes(const FaultEvent& event) const;

  private:
    std::map<std::string_view, const FaultEvent*> first_in_file_;
    std::optional<Seconds> first_time_;
};

/// The fault events of one incident, in the order of their files and lines. Those that agents saw count as
/// the lines of one file without a name, numbered by the collector's clock.
class EventIndex {
  public:
    EventIndex() = default;
    explicit EventIndex(Events events);

    const Events& all() const { return events_; }
    Events of(std::initializer_list<FaultKind> kinds) const;
    bool has(std::initializer_list<FaultKind> kinds) const { return !of(kinds).empty(); }
    Onset onset(std::initializer_list<FaultKind> kinds) const { return Onset(of(kinds)); }

    /// Whether the job was cancelled or some rank complained. If not, a log may only have been cut short.
    bool shows_trouble() const { return shows_trouble_; }

    /// Whether a program was handed an error before the job timed out or was cancelled, as when NCCL fails
    /// it.
    bool error_came_first() const { return error_came_first_; }

    /// Whether it may be an effect of a timeout or a cancellation that another file reports.
    bool may_follow_the_end(const FaultEvent& event) const;

    /// The first line on which it said that it waited in vain or that NCCL failed it; null if there is none.
    const FaultEvent* complaint_of(const RankId& id) const;

  private:
    Events events_;
    std::unordered_map<int, const FaultEvent*> complaint_of_rank_;
    std::unordered_map<int, const FaultEvent*> complaint_of_process_;
    Onset end_;
    Onset cancellation_;
    bool error_came_first_ = false;
    bool shows_trouble_ = false;
};

/// Whether it reports a wait that failed, or an error in NCCL.
bool is_complaint(const FaultEvent* event);

/// Whether it is an exception that nothing caught.
bool is_uncaught(const FaultEvent* event);

/// Whether it is an exception for a full GPU.
inline bool is_out_of_gpu_memory(const FaultEvent* event) {
    return event->reason == Reason::out_of_gpu_memory;
}

template <class Item, class Test>
std::vector<Item> only(std::vector<Item> items, Test test) {
    std::erase_if(items, [&](const Item& item) { return !test(item); });
    return items;
}

/// Keeps all if none passes.
template <class Item, class Test>
std::vector<Item> preferring(const std::vector<Item>& items, Test test) {
    std::vector<Item> found = only(items, test);
    return found.empty() ? items : found;
}

template <class Item>
RankIds origins_of(const std::vector<const Item*>& items) {
    RankIds origins;
    origins.reserve(items.size());
    for (const Item* item : items) {
        origins.push_back(item->origin);
    }
    return origins;
}

}  // namespace nccl_diag
