#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

namespace nccl_diag {

// The wait graph of both front ends. An edge is any type with the sorted vectors `waiters` and `awaited`.

template <class Item>
void sort_unique(std::vector<Item>& items) {
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
}

template <class Nodes>
struct WaitEnds {
    Nodes waiters;  ///< Those who wait for someone else, or are inside with everyone.
    Nodes roots;    ///< Those who are awaited and wait for nobody.
};

template <class Edge>
auto ends_of(const std::vector<Edge>& waits) {
    WaitEnds<decltype(Edge::waiters)> ends;
    decltype(Edge::waiters) self_awaited;
    for (const Edge& wait : waits) {
        ends.waiters.insert(ends.waiters.end(), wait.waiters.begin(), wait.waiters.end());
        ends.roots.insert(ends.roots.end(), wait.awaited.begin(), wait.awaited.end());
        std::ranges::set_intersection(wait.waiters, wait.awaited, std::back_inserter(self_awaited));
    }
    sort_unique(ends.waiters);
    sort_unique(ends.roots);
    sort_unique(self_awaited);
    // A process that waits for another of its own threads is where the chain ends.
    std::erase_if(ends.waiters, [&](auto node) { return std::ranges::binary_search(self_awaited, node); });
    std::erase_if(ends.roots, [&](auto node) { return std::ranges::binary_search(ends.waiters, node); });
    return ends;
}

/// Finds a cycle of waits, each of which needs a rank that waits in the next.
template <class Edge>
class CycleSearch {
  public:
    using Nodes = decltype(Edge::waiters);

    explicit CycleSearch(const std::vector<Edge>& waits) {
        for (const Edge& wait : waits) {
            candidates_.insert(&wait);
            for (const auto node : wait.waiters) {
                waits_of_[node].push_back(&wait);
            }
        }
        // Drops the waits that lead only to dead ends, until all that are left lead to a cycle.
        for (std::size_t before = 0; before != candidates_.size();) {
            before = candidates_.size();
            for (auto wait = waits.rbegin(); wait != waits.rend(); ++wait) {
                if (candidates_.contains(&*wait) && successor(*wait) == nullptr) candidates_.erase(&*wait);
            }
        }
    }

    /// Empty if there is none.
    std::vector<const Edge*> cycle() {
        if (candidates_.empty()) return {};
        std::set<const Edge*> visited;
        const Edge* wait = *candidates_.begin();
        while (visited.insert(wait).second) {
            wait = successor(*wait);
        }
        return shortest_cycle_through(*wait);
    }

    /// The ranks that wait number `index` of a cycle needs, and that are held in the next.
    static Nodes link_after(const std::vector<const Edge*>& cycle, std::size_t index) {
        Nodes link;
        std::ranges::set_intersection(cycle[index]->awaited, cycle[(index + 1) % cycle.size()]->waiters,
                                      std::back_inserter(link));
        return link;
    }

  private:
    const Edge* successor(const Edge& wait) {
        for (const auto node : wait.awaited) {
            for (const Edge* next : waits_of_[node]) {
                if (candidates_.contains(next)) return next;
            }
        }
        return nullptr;
    }

    std::vector<const Edge*> shortest_cycle_through(const Edge& start) {
        std::map<const Edge*, const Edge*> came_from;
        std::vector<const Edge*> queue{&start};
        for (std::size_t head = 0; !came_from.contains(&start); ++head) {
            for (const auto node : queue[head]->awaited) {
                for (const Edge* next : waits_of_[node]) {
                    if (came_from.emplace(next, queue[head]).second) queue.push_back(next);
                }
            }
        }
        std::vector<const Edge*> cycle{came_from.at(&start)};
        while (cycle.back() != &start) {
            cycle.push_back(came_from.at(cycle.back()));
        }
        std::ranges::reverse(cycle);
        return cycle;
    }

    std::map<typename Nodes::value_type, std::vector<const Edge*>> waits_of_;
    std::set<const Edge*> candidates_;
};

}  // namespace nccl_diag
