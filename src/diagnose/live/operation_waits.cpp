#include <algorithm>
#include <functional>
#include <unordered_map>

#include "diagnose/live/condition.h"
#include "diagnose/live/p2p_sizes.h"
#include "diagnose/live/waits.h"
#include "diagnose/waits/digests.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"

namespace nccl_diag {
namespace {

/// Whether a lead in calls means that it waits. With a profiler the GPU's word is better: the calls may only
/// have been captured in a graph, be small enough to finish alone, or be queued behind what really holds it.
bool waits_by_calls(const JobView& job, const CommMembers& group, const CommMember& member) {
    const Communicator& comm = *member.comm;
    return comm.wrapped && (comm.in_call || !group.sees_gpu || job.given_up_at() ||
                            (!has_queued(comm) && is_blocked(job.process(member.proc)).value_or(false)));
}

/// A member that has entered the operation holds it up all the same if it is out of action or has aborted.
void await_if_broken(const JobView& job, const CommMember& member, Wait& wait) {
    const bool aborted = member.comm->state == CommunicatorState::aborted && !job.given_up_at();
    if (aborted || (is_out_of_action(job, member.proc) && !exited_cleanly(job, member))) {
        wait.awaited.push_back(member.proc);
    }
    // The others may be about to abort too, and recover.
    if (aborted && !job.dead(member.proc)) wait.max_class = StallClass::stuck;
}

Wait wait_on_gpu(const JobView& job, const CommMembers& group) {
    Wait wait{.kind = WaitKind::collective};
    for (const CommMember& member : group.members) {
        if (member.comm->running == 0 || !can_wait(job, member)) continue;
        wait.waiters.push_back(member.proc);
        if (wait.comm == nullptr || member.comm->running < wait.comm->running) wait.comm = member.comm;
    }
    if (wait.comm == nullptr) return wait;
    const std::uint64_t number = wait.comm->running;
    wait.site = collective_site(wait.comm->launches, number);
    for (const auto& [proc, comm] : group.members) {
        if (comm->started >= number) continue;
        wait.awaited.push_back(proc);
        if (comm->launches.count >= number) wait.enqueued.push_back(proc);
    }
    return wait;
}

Wait wait_by_calls(const JobView& job, const CommMembers& group) {
    Wait wait{.kind = WaitKind::collective};
    const std::uint64_t fewest = group.fewest_collectives;
    for (const CommMember& member : group.members) {
        if (member.comm->wrapped && group.collectives_of(*member.comm) == fewest) {
            wait.awaited.push_back(member.proc);
        } else if (can_wait(job, member) && waits_by_calls(job, group, member)) {
            wait.waiters.push_back(member.proc);
            wait.comm = member.comm;
        }
    }
    if (wait.comm != nullptr)
        wait.site = group.mixes_exchanges ? WaitSite{.kind = SiteKind::collective}
                                          : collective_site(wait.comm->calls, fewest + 1);
    return wait;
}

/// All have made the same calls. Some are held on the host, as when NCCL connects ranks at first use; or
/// there is no profiler to say what the GPU does, and they wait for it while a peer is out of action. The
/// profiler also falls silent at an error, while the kernel spins on until the communicator is aborted.
Wait wait_on_host(const JobView& job, const CommMembers& group) {
    Wait wait{.kind = WaitKind::collective};
    const bool peer_closed = std::ranges::any_of(group.members, [&](const CommMember& member) {
        return is_out_of_action(job, member.proc) && !exited_cleanly(job, member);
    });
    for (const CommMember& member : group.members) {
        const Communicator& comm = *member.comm;
        if (!can_wait(job, member) || comm.calls.count + comm.p2p_ops == 0 ||
            (comm.p2p_ops != 0 && !peer_closed) || !comm.host_call.empty())
            continue;
        const bool failed = comm.error != 0;
        const bool presumed =
            peer_closed && (!group.sees_gpu || failed) &&
            (waits_for_gpu(job, member.proc) ||
             (failed && has_queued(comm) && !is_blocked(job.process(member.proc)).has_value()));
        if (!comm.in_call && !presumed) continue;
        wait.waiters.push_back(member.proc);
        wait.comm = &comm;
        wait.site = last_operation_site(comm);
    }
    return wait;
}

/// One direction between two ranks: `own` are sends and `theirs` receives, or the reverse.
void add_p2p(const JobView& job, const CommMembers& group, const CommMember& member, const CommMember& peer,
             bool sending, std::vector<Wait>& waits) {
    const PeerTraffic& own_traffic = traffic_with(*member.comm, peer.comm->rank);
    const PeerTraffic& their_traffic = traffic_with(*peer.comm, member.comm->rank);
    const P2pCounts& own = sending ? own_traffic.sends : own_traffic.receives;
    const P2pCounts& theirs = sending ? their_traffic.receives : their_traffic.sends;
    // A small send may finish before it is received.
    const bool surely_pending =
        !sending || member.comm->in_call || (!group.sees_gpu && waits_for_gpu(job, member.proc));
    const bool ahead_in_calls = peer.comm->wrapped && own.called > theirs.called && surely_pending &&
                                waits_by_calls(job, group, member);
    const bool running = group.sees_gpu && own.running;
    if (!running && !ahead_in_calls) return;

    Wait wait{.kind = WaitKind::p2p, .waiters = {member.proc}, .partners = {peer.proc}, .comm = member.comm};
    wait.site = {.kind = sending ? SiteKind::send : SiteKind::receive, .peers = {job.id_of(peer.proc)}};
    wait.called_at =
        p2p_site(*member.comm, peer.comm->rank, sending, std::min(own.called, theirs.called + 1));
    const bool ahead_on_gpu = running && own.started > theirs.started;
    if (traffic_is_known(*peer.comm) && (ahead_on_gpu || ahead_in_calls)) {
        wait.awaited = {peer.proc};
        if (ahead_on_gpu && theirs.launched > theirs.started) wait.enqueued = {peer.proc};
    }
    await_if_broken(job, peer, wait);
    sort_unique(wait.awaited);
    if (wait.awaited.empty()) wait.since = peer.comm->changed_at;
    if (wait.awaited.empty() && !traffic_is_known(*peer.comm)) {
        wait.unplaced = true;
        wait.max_class = StallClass::unseen;
    }
    waits.push_back(std::move(wait));
}

/// A kernel of the peer's may send signals that no wrapper sees, so this takes a rank that is known to wait.
void add_signal_wait(const JobView& job, const CommMember& member, const CommMember& peer,
                     std::vector<Wait>& waits) {
    const std::uint64_t awaited = traffic_with(*member.comm, peer.comm->rank).signals_awaited;
    if (awaited <= traffic_with(*peer.comm, member.comm->rank).signals_sent ||
        !traffic_is_known(*peer.comm) || !waits_for_gpu(job, member.proc))
        return;
    waits.push_back({.kind = WaitKind::p2p,
                     .waiters = {member.proc},
                     .awaited = {peer.proc},
                     .comm = member.comm,
                     .site = {.kind = SiteKind::signal, .peers = {job.id_of(peer.proc)}},
                     .certainty = Certainty::likely,
                     .max_class = StallClass::stuck});
}

}  // namespace

bool stands_still(const JobView& job, ProcRef id) {
    return !is_out_of_action(job, id) &&
           (job.given_up_at() || job.since(job.process(id).advanced_at) >= job.stillness());
}

bool traffic_is_known(const Communicator& comm) {
    return !comm.peers_incomplete && (comm.p2p_ops + comm.exchanges == 0 || !comm.peers.empty());
}

bool can_wait(const JobView& job, const CommMember& member) {
    using enum CommunicatorState;
    const CommunicatorState state = member.comm->state;
    return (state == ready || state == closing || (state == aborted && job.given_up_at())) &&
           stands_still(job, member.proc);
}

bool exited_cleanly(const JobView& job, const CommMember& member) {
    const Communicator& comm = *member.comm;
    return job.dead(member.proc) && job.process(member.proc).exit->status == 0 && comm.running == 0 &&
           !comm.in_p2p;
}

bool has_finished(const JobView& job, const CommMember& member) {
    if (job.dead(member.proc)) return !job.failed(member.proc);
    return member.comm->state == CommunicatorState::destroyed ||
           member.comm->state == CommunicatorState::closing;
}

WaitSite collective_site(const Track& track, std::uint64_t number) {
    const Operation* operation = operation_at(track, number);
    return {.kind = SiteKind::collective,
            .number = number,
            .operation = operation != nullptr ? std::optional(*operation) : std::nullopt};
}

WaitSite last_operation_site(const Communicator& comm) {
    if (comm.replays != 0) return {.kind = SiteKind::graph};
    return comm.calls.count != 0 ? collective_site(comm.calls, comm.calls.count)
                                 : WaitSite{.kind = SiteKind::p2p};
}

WaitSite site_of(const JobView& job, const Wait& wait) {
    WaitSite site = wait.site;
    if (wait.comm == nullptr) return site;
    const Communicator& comm = *wait.comm;
    site.comm = name_of(comm);
    // The profiler's numbers include the replays of graphs, which the calls' do not.
    const bool is_numbered_by_calls =
        site.kind == SiteKind::collective && comm.launches.count <= comm.calls.count;
    const CallSiteId called_at =
        wait.kind == WaitKind::init                                                    ? comm.made_at
        : comm.state == CommunicatorState::closing && wait.kind == WaitKind::host_call ? comm.closed_at
        : is_numbered_by_calls ? site_at(comm.calls, site.number)
                               : wait.called_at;
    for (const CommMember& member : job.members_of(comm.id).members) {
        if (called_at != 0 && member.comm == &comm)
            site.called = call_place(call_site(job.process(member.proc), called_at));
    }
    return site;
}

const PeerTraffic& traffic_with(const Communicator& comm, int peer) {
    static const PeerTraffic none;
    const auto found = std::ranges::lower_bound(comm.peers, peer, {}, &PeerTraffic::peer);
    return found != comm.peers.end() && found->peer == peer ? *found : none;
}

void add_collective_wait(const JobView& job, const CommMembers& group, std::vector<Wait>& waits) {
    Wait wait = group.sees_gpu ? wait_on_gpu(job, group) : Wait{};
    if (wait.waiters.empty()) wait = wait_by_calls(job, group);
    if (wait.waiters.empty()) wait = wait_on_host(job, group);
    if (wait.waiters.empty()) return;

    bool all_visible = std::ssize(group.members) >= wait.comm->size;
    for (const CommMember& member : group.members) {
        await_if_broken(job, member, wait);
        all_visible = all_visible && (group.sees_gpu || member.comm->wrapped);
    }
    // All are inside only since the last came, however long the others had waited for it.
    for (const CommMember& member : group.members) {
        if (wait.awaited.empty()) wait.since = std::max(wait.since, member.comm->changed_at);
    }
    if (wait.awaited.empty() && !all_visible) {
        wait.unplaced = true;
        wait.max_class = StallClass::unseen;
    }
    sort_unique(wait.waiters);
    sort_unique(wait.awaited);
    waits.push_back(std::move(wait));
}

void add_host_call_wait(const JobView& job, const CommMembers& group, std::vector<Wait>& waits) {
    const auto is_closing = [](const CommMember& member) {
        return member.comm->state == CommunicatorState::closing;
    };
    const auto is_calling = [&](const CommMember& member) { return !member.comm->host_call.empty(); };
    const bool closing = std::ranges::none_of(group.members, is_calling);
    if (closing && !waits.empty() && waits.back().comm->id == group.members.front().comm->id) return;
    Wait wait{.kind = WaitKind::host_call};
    for (const CommMember& member : group.members) {
        if (!(closing ? is_closing(member) : is_calling(member)) || !can_wait(job, member)) continue;
        wait.waiters.push_back(member.proc);
        wait.comm = member.comm;
    }
    if (wait.comm == nullptr) return;
    wait.site = {.kind = SiteKind::host_call, .call = closing ? "ncclCommDestroy" : wait.comm->host_call};
    for (const CommMember& member : group.members) {
        const bool absent = closing ? member.comm->state == CommunicatorState::ready && !job.dead(member.proc)
                                    : member.comm->host_calls < wait.comm->host_calls;
        if (absent) wait.awaited.push_back(member.proc);
        if (!closing) await_if_broken(job, member, wait);
    }
    if (closing) {
        // Only some releases wait there for the other ranks, and closing takes its own time in all.
        if (wait.awaited.empty()) return;
        wait.certainty = Certainty::likely;
        wait.max_class = StallClass::idle;
    }
    sort_unique(wait.waiters);
    sort_unique(wait.awaited);
    waits.push_back(std::move(wait));
}

void add_p2p_waits(const JobView& job, const CommMembers& group, std::vector<Wait>& waits) {
    // Exchanges that all call alike are collectives, and need no wait for each pair.
    if (std::ranges::all_of(group.members,
                            [](const CommMember& member) { return member.comm->p2p_ops == 0; }))
        return;
    std::unordered_map<int, const CommMember*> by_rank;
    for (const CommMember& member : group.members) {
        if (member.comm->peers.empty() || !can_wait(job, member)) continue;
        for (std::size_t i = by_rank.empty() ? 0 : group.members.size(); i < group.members.size(); ++i) {
            by_rank.emplace(group.members[i].comm->rank, &group.members[i]);
        }
        const std::size_t first = waits.size();
        for (const PeerTraffic& traffic : member.comm->peers) {
            const auto peer = by_rank.find(traffic.peer);
            if (peer == by_rank.end() || peer->second == &member) continue;
            add_p2p(job, group, member, *peer->second, true, waits);
            add_p2p(job, group, member, *peer->second, false, waits);
            add_signal_wait(job, member, *peer->second, waits);
        }
        // Transfers of one group finish together, so those that have been met only wait for those that have
        // not.
        const auto own = waits.begin() + static_cast<std::ptrdiff_t>(first);
        if (!std::all_of(own, waits.end(), std::mem_fn(&Wait::all_inside))) {
            waits.erase(std::remove_if(own, waits.end(), std::mem_fn(&Wait::all_inside)), waits.end());
        }
    }
}

}  // namespace nccl_diag
