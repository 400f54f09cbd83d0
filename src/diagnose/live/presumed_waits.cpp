// Without the profiler, a ledger shows what a rank has issued and not what its GPU has finished. When all of
// a communicator's ranks have issued the same, only their threads show that they wait.

#include <algorithm>
#include <map>

#include "diagnose/live/condition.h"
#include "diagnose/live/waits.h"
#include "diagnose/waits/components.h"

namespace nccl_diag {
namespace {

/// A rank whose GPU moves memory, or keeps answering it, waits only for work of its own.
bool waits_in_vain(const JobView& job, const CommMember& member) {
    const Process& process = job.process(member.proc);
    const std::optional<Moment> answered =
        process.activity ? process.activity->synchronised_at : std::nullopt;
    return can_wait(job, member) && waits_for_gpu(job, member.proc) && !gpu_is_busy(process) &&
           (!answered || job.since(*answered) >= 2 * job.stillness());
}

/// Ranks that have launched as many graphs as a waiter have issued all that it has.
void await_missing_replays(const JobView& job, const CommMembers& group, const ProcRefs& others, Wait& wait) {
    for (const CommMember& member : group.members) {
        if (!std::ranges::binary_search(others, member.proc)) continue;
        if (member.comm->replays != wait.comm->replays || is_out_of_action(job, member.proc))
            wait.awaited.push_back(member.proc);
    }
}

void await_held_gpus(const JobView& job, Wait& wait) {
    std::ranges::copy_if(wait.waiters, std::back_inserter(wait.enqueued),
                         [&](ProcRef id) { return holds_own_gpu(job.process(id)); });
    wait.awaited = wait.enqueued;
    std::erase_if(wait.waiters, [&](ProcRef id) { return std::ranges::binary_search(wait.enqueued, id); });
}

/// Whether every rank has seen its GPU finish since it last issued anything. Their GPUs then run something
/// else.
bool has_all_finished(const JobView& job, const CommMembers& group) {
    return !job.evidence().large && std::ranges::all_of(group.members, [&](const CommMember& member) {
        const Communicator& comm = *member.comm;
        return job.process(member.proc).driver_probed && comm.calls.history && comm.queued.empty() &&
               comm.replays == 0 && !comm.in_call && comm.error == 0;
    });
}

/// `engaged` are the ranks for which the ledgers already show a wait.
std::optional<Wait> presumed_wait(const JobView& job, const CommMembers& group,
                                  const std::vector<bool>& engaged) {
    Wait wait{.kind = WaitKind::collective,
              .presumed = true,
              .certainty = Certainty::likely,
              .max_class = StallClass::stuck};
    ProcRefs others;
    for (const CommMember& member : group.members) {
        const Communicator& comm = *member.comm;
        if (engaged[static_cast<std::size_t>(member.proc)] || !comm.wrapped || comm.size < 2)
            return std::nullopt;
        if (comm.calls.count + comm.p2p_ops != 0 && waits_in_vain(job, member)) {
            wait.waiters.push_back(member.proc);
            wait.comm = &comm;
            wait.since = std::max(wait.since, comm.changed_at);
            if (const auto& activity = job.process(member.proc).activity)
                wait.since = std::max(wait.since, activity->synchronised_at.value_or(Moment{}));
        } else if (comm.replays != 0 || !has_finished(job, member)) {
            others.push_back(member.proc);
        }
    }
    if (wait.comm == nullptr || (others.empty() && has_all_finished(job, group))) return std::nullopt;
    wait.site = last_operation_site(*wait.comm);
    sort_unique(wait.waiters);
    sort_unique(others);
    if (others.empty()) {
        await_held_gpus(job, wait);
    } else if (wait.comm->replays != 0) {
        await_missing_replays(job, group, others, wait);
    }
    sort_unique(wait.awaited);
    if (wait.waiters.empty() || (!others.empty() && wait.awaited.empty())) return std::nullopt;
    if (wait.awaited.empty() && std::ssize(group.members) < wait.comm->size) {
        wait.unplaced = true;
        wait.max_class = StallClass::unseen;
    }
    return wait;
}

/// A GPU runs its work in order, so a rank that waits for it may be held in any of its communicators, by any
/// peer that waits too. This joins such ranks, and says of each set what might yet release it.
class BlockedSets {
  public:
    BlockedSets(const JobView& job, const std::vector<Wait>& proved)
        : job_(job), components_(job.procs().size()) {
        for (const CommMembers& group : job.comms()) {
            if (const ProcRefs blocked = blocked_in(group); !blocked.empty())
                components_.join(blocked.front(), blocked);
        }
        for (const CommMembers& group : job.comms()) {
            note_changes(group);
        }
        for (const Wait& wait : proved) {
            if (!wait.unplaced && !wait.before_operations() &&
                std::ranges::all_of(wait.awaited, [&](ProcRef id) { return is_held(id); }))
                continue;
            for (const ProcRef id : wait.waiters) {
                set_of(id).has_other_cause = true;
            }
        }
    }

    /// Dates a wait in which all are inside by its whole set. False if something else explains it.
    bool confirm(Wait& wait) {
        const Set& set = set_of(wait.waiters.front());
        const bool moves_own_bytes = std::ranges::any_of(
            wait.waiters, [&](ProcRef id) { return network_at(id) >= set.network_at + -min_wait; });
        wait.since = std::max({wait.since, set.changed_at, moves_own_bytes ? Moment{} : set.network_at});
        return !set.has_other_cause;
    }

  private:
    struct Set {
        Moment changed_at;
        Moment network_at;
        bool has_other_cause = false;  ///< One of its ranks waits for one outside it, or has a GPU at work.
    };

    Set& set_of(ProcRef id) { return sets_[components_.of(id)]; }
    bool is_held(ProcRef id) const { return stands_still(job_, id) && waits_for_gpu(job_, id); }

    Moment network_at(ProcRef id) const {
        const auto& activity = job_.process(id).activity;
        return activity ? activity->network_at.value_or(Moment{}) : Moment{};
    }

    ProcRefs blocked_in(const CommMembers& group) const {
        ProcRefs blocked;
        for (const CommMember& member : group.members) {
            if (is_held(member.proc)) blocked.push_back(member.proc);
        }
        return blocked;
    }

    void note_changes(const CommMembers& group) {
        const ProcRefs blocked = blocked_in(group);
        if (blocked.empty()) return;
        Set& set = set_of(blocked.front());
        for (const CommMember& member : group.members) {
            set.changed_at = std::max(set.changed_at, member.comm->changed_at);
        }
        for (const ProcRef id : blocked) {
            set.network_at = std::max(set.network_at, network_at(id));
            set.has_other_cause = set.has_other_cause || gpu_is_busy(job_.process(id));
        }
    }

    const JobView& job_;
    Components components_;
    std::map<std::size_t, Set> sets_;
};

}  // namespace

void add_presumed_waits(const JobView& job, std::vector<Wait>& waits) {
    std::vector<bool> engaged(job.procs().size());
    for (const Wait& wait : waits) {
        for (const ProcRef id : wait.waiters) {
            engaged[static_cast<std::size_t>(id)] = true;
        }
    }
    std::vector<Wait> presumed;
    std::optional<BlockedSets> sets;
    for (const CommMembers& group : job.comms()) {
        std::optional<Wait> wait = group.sees_gpu ? std::nullopt : presumed_wait(job, group, engaged);
        if (wait && wait->awaited.empty()) {
            if (!sets) sets.emplace(job, waits);
            if (!sets->confirm(*wait)) continue;
        }
        if (wait) presumed.push_back(std::move(*wait));
    }
    // The communicator that was used last is the likeliest to hold them.
    std::ranges::stable_sort(presumed, std::greater(),
                             [](const Wait& wait) { return wait.comm->changed_at; });
    std::ranges::move(presumed, std::back_inserter(waits));
}

}  // namespace nccl_diag
