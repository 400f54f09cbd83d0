#include <algorithm>
#include <map>

#include "diagnose/live/condition.h"
#include "diagnose/live/relaunches.h"
#include "diagnose/live/waits.h"

namespace nccl_diag {
namespace {

/// No real communicator is larger, and a wrong argument must not make us count to two billion.
constexpr int max_communicator_size = 1 << 22;

bool has_quit(const Communicator& comm) {
    return comm.state == CommunicatorState::failed || comm.state == CommunicatorState::aborted;
}

/// The wait among ranks that have entered an init. Those still inside wait for those that have failed,
/// aborted or dropped out of action.
Wait wait_among(const JobView& job, const std::vector<CommMember>& members) {
    Wait wait{.kind = WaitKind::init};
    for (const auto& [proc, comm] : members) {
        // The ledger stands still all through init, but the log shows progress.
        const auto& stages = job.process(proc).log.stages;
        wait.since = std::max({wait.since, comm->changed_at, stages.empty() ? Moment{} : stages.back().at});
        const bool inside = comm->state == CommunicatorState::initialising;
        const bool left_cleanly = is_sound(*comm) && job.dead(proc) && job.process(proc).exit->status == 0;
        if (has_quit(*comm) || (is_out_of_action(job, proc) && !left_cleanly)) {
            wait.awaited.push_back(proc);
            if (!job.dead(proc) && has_quit(*comm)) wait.max_class = StallClass::stuck;
        } else if (inside && stands_still(job, proc)) {
            wait.waiters.push_back(proc);
            wait.comm = comm;
            wait.site = {.kind = SiteKind::init, .call = comm->init_call};
        }
    }
    return wait;
}

std::vector<int> ranks_not_entered(const CommMembers& group, int size) {
    std::vector<bool> entered(std::clamp(size, 0, max_communicator_size));
    for (const CommMember& member : group.members) {
        if (static_cast<std::size_t>(member.comm->rank) < entered.size()) entered[member.comm->rank] = true;
    }
    std::vector<int> missing;
    for (std::size_t rank = 0; rank < entered.size(); ++rank) {
        if (!entered[rank]) missing.push_back(static_cast<int>(rank));
    }
    return missing;
}

/// Frameworks number a subgroup in the order of job-wide ranks, so a missing rank sits between its
/// neighbours.
ProcRefs in_the_gaps(const CommMembers& group, int size, const ProcRefs& outsiders) {
    const auto rank_of = [](const CommMember& member) { return member.comm->rank; };
    if (!std::ranges::is_sorted(group.members, {}, rank_of)) return outsiders;
    ProcRefs found;
    for (const ProcRef outsider : outsiders) {
        const auto after = std::ranges::lower_bound(group.members, outsider, {}, &CommMember::proc);
        const int below = after == group.members.begin() ? -1 : rank_of(*std::prev(after));
        const int above = after == group.members.end() ? size : rank_of(*after);
        if (std::int64_t{above} - below > 1) found.push_back(outsider);
    }
    return found;
}

/// Where the size shows more ranks than we know of, they may be under launchers that have fewer than others.
void add_short_launchers(const JobView& job, Wait& wait) {
    std::map<const Task*, std::size_t> ranks_in;
    for (const ProcRef id : job.ranks()) {
        ++ranks_in[job.at(id).task];
    }
    const std::size_t share = wait.comm->size / job.evidence().tasks.size();
    const std::size_t known = wait.awaited.size();
    for (const ProcRef id : job.procs()) {
        const RankProcess& proc = job.at(id);
        if (proc.role == Role::launcher && ranks_in[proc.task] < share) wait.awaited.push_back(id);
    }
    wait.unplaced = wait.awaited.empty();
    if (wait.awaited.size() > known || wait.unplaced) wait.certainty = Certainty::likely;
    if (wait.unplaced) wait.max_class = StallClass::unseen;
}

/// Nobody tells us who belongs to a communicator that is made from an id. We take it as known only for a
/// job's first, which needs exactly the ranks that the step has left. A later one may be shared with a server
/// in another step, which is unlikely only where most of its ranks are ours.
void weigh_membership(const JobView& job, const ProcRefs& candidates, bool needs_all, bool most_entered,
                      Wait& wait) {
    const bool is_later = std::ranges::any_of(
        candidates, [&](ProcRef id) { return std::ranges::any_of(job.process(id).communicators, is_sound); });
    wait.guessed = !needs_all || is_later;
    // Tasks that have ended well without NCCL may have had other work, and their ranks may run elsewhere.
    const auto had_other_work = [&](ProcRef id) {
        return job.dead(id) && !job.failed(id) && !uses_nccl(job.process(id));
    };
    if (!most_entered && std::ranges::all_of(candidates, had_other_work)) {
        wait.certainty = Certainty::likely;
        wait.max_class = std::min(wait.max_class, StallClass::stuck);
    }
    if (!wait.guessed) return;
    wait.certainty = Certainty::likely;
    if (needs_all && most_entered) return;
    // The failure of a rank is a fault of the job whether or not this communicator needs it.
    const bool all_failed = std::ranges::all_of(candidates, [&](ProcRef id) { return job.failed(id); });
    wait.max_class = std::min(wait.max_class, all_failed ? StallClass::stuck : StallClass::unseen);
}

void locate_missing(const JobView& job, const CommMembers& group, Wait& wait) {
    std::map<ProcRef, std::size_t> entries;
    std::size_t per_process = 1;
    for (const CommMember& member : group.members) {
        per_process = std::max(per_process, ++entries[member.proc]);
    }
    std::size_t missing = wait.missing_ranks.size();
    // A process with several GPUs may have entered with only some of them.
    for (const auto& [proc, count] : entries) {
        if (count == per_process) continue;
        wait.awaited.push_back(proc);
        missing -= std::min(missing, per_process - count);
    }
    const std::size_t needed = missing / per_process;
    if (missing == 0) return;
    if (needed == 0 || (entries.size() == 1 && per_process > 1 && missing % per_process != 0)) {
        wait.awaited.insert(wait.awaited.end(), wait.waiters.begin(), wait.waiters.end());
        return;
    }

    ProcRefs outsiders;
    ProcRefs in_same_task;
    const Task* task = job.at(group.members.front().proc).task;
    const bool one_task =
        std::ranges::all_of(entries, [&](auto& entry) { return job.at(entry.first).task == task; });
    for (const ProcRef id : job.ranks()) {
        if (entries.contains(id)) continue;
        outsiders.push_back(id);
        if (one_task && job.at(id).task == task) in_same_task.push_back(id);
    }
    const std::size_t in_job = outsiders.size();
    if (outsiders.size() > needed) {
        wait.certainty = Certainty::likely;
        ProcRefs narrowed = in_same_task.size() == needed && entries.size() > 1
                                ? in_same_task
                                : in_the_gaps(group, wait.comm->size, outsiders);
        if (narrowed.size() >= needed) outsiders = std::move(narrowed);
    }
    if (outsiders.size() > needed) wait.needed = needed + wait.awaited.size();
    if (!outsiders.empty()) weigh_membership(job, outsiders, in_job == needed, entries.size() > needed, wait);
    for (const ProcRef id : outsiders) {
        wait.awaited.push_back(or_its_script(job, id));
    }
    if (outsiders.size() < needed) add_short_launchers(job, wait);
}

const Communicator* child_of(const Process& process, const Communicator& parent, std::uint32_t number) {
    const auto found = std::ranges::find_if(process.communicators, [&](const Communicator& comm) {
        return comm.parent_serial == parent.serial && comm.child_number == number;
    });
    return found == process.communicators.end() ? nullptr : &*found;
}

/// A split needs every rank of its parent, whatever their colours; a shrink, those that it keeps.
Wait wait_for_child(const JobView& job, const CommMembers& parent, const Communicator& child) {
    std::vector<CommMember> entered;
    ProcRefs absent;
    for (const auto& [proc, comm] : parent.members) {
        if (std::ranges::count(child.excluded, comm->rank) != 0) continue;
        if (comm->children < child.child_number) {
            absent.push_back(proc);
        } else if (const Communicator* own = child_of(job.process(proc), *comm, child.child_number)) {
            entered.push_back({proc, own});
        }
    }
    Wait wait = wait_among(job, entered);
    wait.awaited.insert(wait.awaited.end(), absent.begin(), absent.end());
    if (wait.awaited.empty() && std::ssize(parent.members) < parent.members.front().comm->size) {
        wait.unplaced = true;
        wait.max_class = StallClass::unseen;
    }
    return wait;
}

void keep(Wait wait, std::vector<Wait>& waits) {
    // All are inside only since the last came, but one that is missing is awaited whatever the rest do.
    if (!wait.all_inside()) wait.since = {};
    sort_unique(wait.waiters);
    sort_unique(wait.awaited);
    if (!wait.waiters.empty()) waits.push_back(std::move(wait));
}

}  // namespace

void add_init_waits(const JobView& job, std::vector<Wait>& waits) {
    std::map<std::pair<std::uint64_t, std::uint32_t>, const Communicator*> children;
    for (const CommMembers& group : job.comms()) {
        const auto inside = std::ranges::find_if(group.members, [&](const CommMember& member) {
            return member.comm->state == CommunicatorState::initialising && stands_still(job, member.proc);
        });
        if (inside == group.members.end() || inside->comm->origin == Origin::grow) continue;
        const Communicator& comm = *inside->comm;
        if (comm.child_number != 0) {
            const auto& all = job.process(inside->proc).communicators;
            const auto parent = std::ranges::find(all, comm.parent_serial, &Communicator::serial);
            if (parent != all.end()) children.emplace(std::pair(parent->id, comm.child_number), &comm);
            continue;
        }
        Wait wait = wait_among(job, group.members);
        // Once one rank is through, all have been to the rendezvous, seen or not.
        const bool met =
            std::ranges::any_of(group.members, [](auto& member) { return is_sound(*member.comm); });
        if (!met && comm.origin != Origin::init_all) wait.missing_ranks = ranks_not_entered(group, comm.size);
        if (!wait.missing_ranks.empty()) locate_missing(job, group, wait);
        keep(std::move(wait), waits);
    }
    for (const auto& [key, child] : children) {
        const CommMembers& parent = job.members_of(key.first);
        if (!parent.members.empty()) keep(wait_for_child(job, parent, *child), waits);
    }
}

}  // namespace nccl_diag
