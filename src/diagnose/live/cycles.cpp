#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/observations.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

std::uint64_t thread_on(const Process& process, const Wait& wait) {
    if (wait.comm == nullptr) return 0;
    const auto comm = std::ranges::find(process.communicators, wait.comm->id, &Communicator::id);
    return comm == process.communicators.end() ? 0 : comm->thread;
}

/// Whether some ranks of the cycle's collectives may yet turn out to wait in it. Only a stack shows that a
/// rank waits behind its own queue, and stacks come in one by one, so until then the vote on the culprit
/// could go wrong.
bool awaits_stacks(const JobView& job, const Stall& stall, const std::vector<const Wait*>& cycle) {
    const auto is_unknown = [&](const CommMember& member) {
        return !std::ranges::binary_search(stall.waiters, member.proc) &&
               !is_out_of_action(job, member.proc) && present_stacks(job.process(member.proc)) == nullptr;
    };
    return !job.evidence().over && std::ranges::any_of(cycle, [&](const Wait* wait) {
        return wait->kind == WaitKind::collective &&
               std::ranges::any_of(job.members_of(wait->comm->id).members, is_unknown);
    });
}

enum class BlockedState { free, unknown, other_thread, held };

/// Whether a rank's own wait keeps it from what it is needed for. It may only have posted a receive early.
BlockedState blocked_state(const JobView& job, ProcRef id, const Wait& needed_in, const Wait& held_in) {
    if (held_in.kind == WaitKind::library || std::ranges::count(needed_in.enqueued, id) != 0)
        return BlockedState::held;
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

/// A cycle in the ledgers is a deadlock only if each of its links holds a rank that cannot go on. If some
/// rank of it could still issue what it is needed for, that rank is absent instead.
bool observe_cycle(const Stall& stall, Incident& incident) {
    const JobView& job = incident.job;
    const std::vector<const Wait*> cycle = CycleSearch(stall.waits).cycle();
    // A guess at a subgroup's missing ranks closes cycles that are not there.
    const bool guessed = std::ranges::any_of(cycle, [](const Wait* wait) { return wait->needed != 0; });
    if (cycle.empty() || (guessed && stall.inside() != nullptr)) return false;
    // A few ranks in MPI or a store may wait for anyone, even outside the job. It is only certain that they
    // are awaited.
    for (const Wait* wait : cycle) {
        if (wait->kind != WaitKind::library || wait->needed == 0) continue;
        Stall broken = stall;
        broken.roots = wait->waiters;
        observe_absence(broken, incident);
        return true;
    }
    // Ranks that wait for ours in an operation are no sign that an init waits for them: its missing ranks may
    // be late in another step. Only where most have entered do we name the few that went another way.
    for (const Wait* wait : cycle) {
        if (!wait->guessed || wait->waiters.size() > wait->missing_ranks.size()) continue;
        incident.open_wait.emplace(open_wait(job, stall, *wait)).support.stall_class = StallClass::unseen;
        return true;
    }

    std::vector<ProcRefs> links;
    ProcRefs all;
    ProcRefs free;
    BlockedState weakest = BlockedState::held;
    StallClass max_class = StallClass::forever;
    for (std::size_t i = 0; i < cycle.size(); ++i) {
        links.push_back(CycleSearch<Wait>::link_after(cycle, i));
        BlockedState strongest = BlockedState::free;
        for (const ProcRef id : links.back()) {
            const BlockedState state = blocked_state(job, id, *cycle[i], *cycle[(i + 1) % cycle.size()]);
            strongest = std::max(strongest, state);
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
    if (!broken.roots.empty()) {
        observe_absence(broken, incident);
        return true;
    }

    const StallClass stall_class =
        std::min(max_class, weakest == BlockedState::held           ? StallClass::forever
                            : weakest == BlockedState::other_thread ? StallClass::stuck
                                                                    : StallClass::idle);
    incident.cycle = {
        .support = {.certainty = stall_class == StallClass::forever ? Certainty::proved : Certainty::likely,
                    .stall_class = stall_class,
                    .stalled_for = stall.age}};
    if (cycle.size() == 2 && stall.age < 2 * job.notice() && awaits_stacks(job, stall, cycle))
        incident.cycle->support.stalled_for = 0;
    // The ranks that stay away from another library may wait for each other in many communicators, and the
    // cycle passes through only one. They are one side all the same.
    for (std::size_t i = 0; i < cycle.size() && cycle.size() == 2 && cycle[0]->kind != cycle[1]->kind; ++i) {
        if (cycle[i]->kind != WaitKind::library) continue;
        links[i] = only(cycle[i]->awaited,
                        [&](ProcRef id) { return std::ranges::binary_search(stall.waiters, id); });
        links[1 - i] = cycle[i]->waiters;
    }
    for (std::size_t i = 0; i < cycle.size(); ++i) {
        incident.cycle->links.push_back({job.ids_of(links[i]), site_of(job, *cycle[i])});
    }
    return true;
}

}  // namespace nccl_diag
