#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_waits_shown = 8;

using Cycle = std::vector<const Wait*>;
using WaitsOfRank = std::map<ProcRef, std::vector<const Wait*>>;

/// The shortest way from a wait, through awaited ranks and their own waits, back to itself.
Cycle cycle_through(const Wait& start, const WaitsOfRank& waits_of) {
    std::map<const Wait*, const Wait*> came_from;
    Cycle queue{&start};
    for (std::size_t head = 0; head < queue.size(); ++head) {
        const Wait* wait = queue[head];
        for (const ProcRef awaited : wait->awaited) {
            for (const Wait* next : waits_of.at(awaited)) {
                if (next != &start) {
                    if (came_from.emplace(next, wait).second) queue.push_back(next);
                    continue;
                }
                Cycle cycle;
                for (; wait != &start; wait = came_from.at(wait)) {
                    cycle.push_back(wait);
                }
                cycle.push_back(&start);
                std::ranges::reverse(cycle);
                return cycle;
            }
        }
    }
    return {};
}

/// Drops the waits that lead only to ranks inside an operation, until all that are left lead to a cycle.
std::set<const Wait*> leading_to_cycles(const Stall& stall, const WaitsOfRank& waits_of) {
    std::set<const Wait*> left;
    for (const Wait& wait : stall.waits) {
        left.insert(&wait);
    }
    const auto dead_end = [&](const Wait* wait) {
        return std::ranges::none_of(wait->awaited, [&](ProcRef id) {
            return std::ranges::any_of(waits_of.at(id),
                                       [&](const Wait* next) { return left.contains(next); });
        });
    };
    for (std::size_t before = 0; before != left.size();) {
        before = left.size();
        for (auto wait = stall.waits.rbegin(); wait != stall.waits.rend(); ++wait) {
            if (left.contains(&*wait) && dead_end(&*wait)) left.erase(&*wait);
        }
    }
    return left;
}

Cycle find_cycle(const Stall& stall) {
    WaitsOfRank waits_of;
    for (const Wait& wait : stall.waits) {
        for (const ProcRef id : wait.waiters) {
            waits_of[id].push_back(&wait);
        }
    }
    const std::set<const Wait*> left = leading_to_cycles(stall, waits_of);
    if (left.empty()) return {};
    std::set<const Wait*> visited;
    const Wait* wait = *left.begin();
    while (visited.insert(wait).second) {
        const Wait* from = wait;
        for (auto id = from->awaited.begin(); wait == from && id != from->awaited.end(); ++id) {
            const auto& own = waits_of.at(*id);
            const auto next =
                std::ranges::find_if(own, [&](const Wait* other) { return left.contains(other); });
            if (next != own.end()) wait = *next;
        }
    }
    return cycle_through(*wait, waits_of);
}

/// The ranks that one wait of the cycle needs and that are held in the next.
ProcRefs link_after(const Cycle& cycle, std::size_t index) {
    ProcRefs link;
    std::ranges::set_intersection(cycle[index]->awaited, cycle[(index + 1) % cycle.size()]->waiters,
                                  std::back_inserter(link));
    return link;
}

std::uint64_t thread_on(const Process& process, const Wait& wait) {
    const auto comm = std::ranges::find(process.communicators, wait.comm->id, &Communicator::id);
    return comm == process.communicators.end() ? 0 : comm->thread;
}

enum class BlockedState { free, unknown, other_thread, held };

/// Whether a rank's own wait keeps it from what it is needed for. It may only have posted a receive early.
BlockedState grip_on(const JobView& job, ProcRef id, const Wait& needed_in, const Wait& held_in) {
    if (std::ranges::count(needed_in.enqueued, id) != 0) return BlockedState::held;
    const Process& process = job.process(id);
    const std::optional<bool> blocked = is_blocked(process);
    if (blocked != true) return blocked ? BlockedState::free : BlockedState::unknown;
    const std::uint64_t needed = thread_on(process, needed_in);
    const std::uint64_t held = thread_on(process, held_in);
    if (needed != 0 && held != 0 && needed != held) return BlockedState::other_thread;
    // While only a side thread is blocked, the main one may yet issue the operation. In a container the
    // ledger's thread ids are not ours, so until a stack says otherwise any thread counts as a side thread.
    const Stacks* stacks = present_stacks(process);
    const ThreadStack* blocked_thread = stacks != nullptr ? leading_thread(*stacks) : nullptr;
    const bool on_side_thread = blocked_thread != nullptr
                                    ? !blocked_thread->main
                                    : held != 0 && held != static_cast<std::uint64_t>(process.pid);
    const bool main_is_free = on_side_thread && (needed == 0 || condition_of(job, id) == Condition::working);
    return main_is_free ? BlockedState::other_thread : BlockedState::held;
}

}  // namespace

std::optional<Verdict> deadlock(const JobView& job, const Stall& stall) {
    const Cycle cycle = find_cycle(stall);
    // A guess at a subgroup's missing ranks closes cycles that are not there.
    const bool guessed = std::ranges::any_of(cycle, [](const Wait* wait) { return wait->needed != 0; });
    if (cycle.empty() || (guessed && stall.inside() != nullptr)) return std::nullopt;
    // Ranks that wait for ours in an operation are no sign that an init waits for them: its missing ranks may
    // be late in another step. Only where most have entered do we name the few that went another way.
    for (const Wait* wait : cycle) {
        if (!wait->guessed || wait->waiters.size() > wait->missing_ranks.size()) continue;
        Verdict verdict = unexplained(job, stall, *wait);
        verdict.stall_class = StallClass::unseen;
        return verdict;
    }

    std::vector<ProcRefs> links;
    ProcRefs all;
    ProcRefs free;
    BlockedState weakest = BlockedState::held;
    StallClass max_class = StallClass::forever;
    for (std::size_t i = 0; i < cycle.size(); ++i) {
        links.push_back(link_after(cycle, i));
        BlockedState strongest = BlockedState::free;
        for (const ProcRef id : links.back()) {
            const BlockedState grip = grip_on(job, id, *cycle[i], *cycle[(i + 1) % cycle.size()]);
            strongest = std::max(strongest, grip);
            all.push_back(id);
        }
        if (strongest == BlockedState::free)
            free.insert(free.end(), links.back().begin(), links.back().end());
        weakest = std::min(weakest, strongest);
        max_class = std::min(
            {max_class, cycle[i]->max_class, cycle[i]->guessed ? StallClass::unseen : StallClass::forever});
    }
    sort_unique(all);
    sort_unique(free);

    // Whoever could break the cycle is the end of the chain after all.
    Stall broken = stall;
    if (!free.empty() && free.size() < all.size()) broken.roots = free;
    if (weakest == BlockedState::other_thread) {
        std::ranges::copy_if(all, std::back_inserter(broken.roots),
                             [&](ProcRef id) { return condition_of(job, id) == Condition::working; });
    }
    if (!broken.roots.empty()) return absent_ranks(job, broken);

    const bool has_minority = links.size() == 2 && links[0].size() != links[1].size();
    const ProcRefs& culprits = has_minority ? *std::ranges::min_element(links, {}, &ProcRefs::size) : all;
    const StallClass stall_class = weakest == BlockedState::held           ? StallClass::forever
                                   : weakest == BlockedState::other_thread ? StallClass::stuck
                                                                           : StallClass::idle;
    Verdict verdict{.cause = Cause::deadlock,
                    .summary = fmt::format("{} wait for each other in a cycle", job.short_name(all)),
                    .culprits = job.culprits(culprits),
                    .stall_class = std::min(stall_class, max_class),
                    .stalled_for = stall.age,
                    .place = present_place(job.process(culprits.front()))};
    if (verdict.stall_class != StallClass::forever) verdict.certainty = Certainty::likely;
    if (has_minority) verdict.summary += fmt::format(", where {} went another way", job.name(culprits));
    for (std::size_t i = 0; i < std::min(cycle.size(), max_waits_shown); ++i) {
        const ProcRefs& waiters = links[(i + links.size() - 1) % links.size()];
        verdict.details.push_back(fmt::format("{} {} for {} in {}", job.short_name(waiters),
                                              waiters.size() == 1 ? "waits" : "wait",
                                              job.short_name(links[i]), wait_text(*cycle[i])));
    }
    if (cycle.size() > max_waits_shown)
        verdict.details.push_back(
            fmt::format("and {} more waits close the cycle", cycle.size() - max_waits_shown));
    const bool p2p_ops =
        std::ranges::all_of(cycle, [](const Wait* wait) { return wait->kind == WaitKind::p2p; });
    verdict.next = {p2p_ops
                        ? "Put sends and receives that must meet between one ncclGroupStart and ncclGroupEnd "
                          "(batch_isend_irecv in PyTorch), and check each one's peer."
                        : "Make every rank use its communicators in the same order."};
    return verdict;
}

}  // namespace nccl_diag
