// A GPU runs each stream's work in order. So the order in which the ranks have issued their operations shows
// how far each GPU can have got, and who waits for an operation that a peer has issued but cannot begin.

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "diagnose/live/condition.h"
#include "diagnose/live/p2p_sizes.h"
#include "diagnose/live/waits.h"

namespace nccl_diag {
namespace {

/// One rank's collectives on a communicator, or its sends to or receives from one peer.
struct Series {
    const CommMember* member = nullptr;
    std::uint64_t issued = 0;
    std::uint64_t begun = 0;
};

/// The series that an operation must meet.
struct Counterparts {
    std::vector<const Series*> series;
    std::uint64_t fewest_begun = 0;
};

struct Entry {
    const Queued* queued;
    Series* own;
    const Counterparts* needs;  ///< Null if it finishes alone.
};

struct Stream {
    std::vector<Entry> entries;  ///< By ticket.
    std::size_t head = 0;        ///< Those before it have finished.

    /// The group that runs now.
    std::span<const Entry> running() const {
        const std::span<const Entry> rest = std::span(entries).subspan(head);
        const auto is_later = [&](const Entry& entry) {
            return entry.queued->ticket != rest[0].queued->ticket;
        };
        return {rest.begin(), std::ranges::find_if(rest, is_later)};
    }
};

std::uint64_t issued_by(const Communicator& comm, QueuedKind kind, int peer) {
    if (kind == QueuedKind::collective) return comm.calls.count;
    const PeerTraffic& traffic = traffic_with(comm, peer);
    return (kind == QueuedKind::send ? traffic.sends : traffic.receives).called;
}

/// Lets every stream run as far as it can. Whatever is unknown counts as finished.
class Replay {
  public:
    explicit Replay(const JobView& job) {
        for (const CommMembers& group : job.comms()) {
            for (const CommMember& member : group.members) {
                if (!group.sees_gpu) add_queue(group, member);
            }
        }
        for (auto& [key, stream] : streams) {
            std::ranges::stable_sort(stream.entries, {},
                                     [](const Entry& entry) { return entry.queued->ticket; });
        }
        while (advance()) {
        }
    }

    std::map<std::pair<ProcRef, std::uint32_t>, Stream> streams;
    bool is_certain = true;  ///< No send was only presumed to block.

  private:
    using Key = std::tuple<const void*, QueuedKind, int>;

    Series& series_of(const CommMember& member, QueuedKind kind, int peer) {
        const std::uint64_t issued = issued_by(*member.comm, kind, peer);
        return series_.try_emplace({&member, kind, peer}, Series{&member, issued, issued}).first->second;
    }

    const Counterparts* counterparts_of(const CommMembers& group, const CommMember& member,
                                        const Queued& queued) {
        const bool collective = queued.kind == QueuedKind::collective;
        if (queued.blocking == Blocking::never || (collective && group.mixes_exchanges)) return nullptr;
        is_certain = is_certain && queued.blocking == Blocking::always;
        const void* owner = collective ? static_cast<const void*>(&group) : &member;
        const auto [found, fresh] = counterparts_.try_emplace({owner, queued.kind, queued.peer});
        const QueuedKind opposite = queued.kind == QueuedKind::send ? QueuedKind::receive : QueuedKind::send;
        for (std::size_t index = 0; fresh && index < group.members.size(); ++index) {
            const CommMember& other = group.members[index];
            const Communicator& comm = *other.comm;
            if (!comm.wrapped) continue;
            if (collective) {
                found->second.series.push_back(&series_of(other, queued.kind, 0));
            } else if (comm.rank == queued.peer && traffic_is_known(comm)) {
                found->second.series.push_back(&series_of(other, opposite, member.comm->rank));
            }
        }
        return &found->second;
    }

    void add_queue(const CommMembers& group, const CommMember& member) {
        for (const Queued& queued : member.comm->queued) {
            Series& own = series_of(member, queued.kind, queued.peer);
            if (queued.first == 0 || queued.last > own.issued) continue;
            own.begun = std::min(own.begun, queued.first - 1);
            streams[{member.proc, queued.stream}].entries.push_back(
                {&queued, &own, counterparts_of(group, member, queued)});
        }
    }

    bool advance() {
        for (auto& [key, stream] : streams) {
            for (const Entry& entry : stream.running()) {
                entry.own->begun = std::max(entry.own->begun, entry.queued->last);
            }
        }
        for (auto& [key, needs] : counterparts_) {
            needs.fewest_begun = UINT64_MAX;
            for (const Series* series : needs.series) {
                needs.fewest_begun = std::min(needs.fewest_begun, series->begun);
            }
        }
        const auto is_met = [](const Entry& entry) {
            return entry.needs == nullptr || entry.needs->fewest_begun >= entry.queued->last;
        };
        bool moved = false;
        for (auto& [key, stream] : streams) {
            const std::span<const Entry> running = stream.running();
            if (running.empty() || !std::ranges::all_of(running, is_met)) continue;
            stream.head += running.size();
            moved = true;
        }
        return moved;
    }

    std::map<Key, Series> series_;
    std::map<Key, Counterparts> counterparts_;
};

bool is_held_in_queue(const JobView& job, const CommMember& member) {
    return can_wait(job, member) && waits_for_gpu(job, member.proc) &&
           condition_of(job, member.proc) != Condition::working;
}

/// The wait for those who have issued the operation and not begun it. The counts show a wait for any others.
Wait wait_in(const JobView& job, const Entry& entry) {
    const Queued& queued = *entry.queued;
    Wait wait{.kind = queued.kind == QueuedKind::collective ? WaitKind::collective : WaitKind::p2p,
              .comm = entry.own->member->comm};
    for (const Series* series : entry.needs->series) {
        if (series->begun < queued.last && series->issued >= queued.last &&
            is_held_in_queue(job, *series->member))
            wait.enqueued.push_back(series->member->proc);
    }
    sort_unique(wait.enqueued);
    wait.awaited = wait.enqueued;
    if (wait.kind == WaitKind::p2p)
        wait.called_at = p2p_site(*wait.comm, queued.peer, queued.kind == QueuedKind::send, queued.last);
    wait.site = wait.kind == WaitKind::collective
                    ? collective_site(wait.comm->calls, queued.last)
                    : WaitSite{.kind = queued.kind == QueuedKind::send ? SiteKind::send : SiteKind::receive,
                               .peers = job.ids_of(wait.awaited)};
    return wait;
}

/// The counts show a rank as waiting in every operation that it has issued before its peers. Those that its
/// GPU has not reached do not hold it, and would close cycles that are not there.
void drop_unreached(const Replay& replay, std::vector<Wait>& waits) {
    // By rank, communicator and, for a send or receive, its other end.
    std::map<std::tuple<ProcRef, decltype(Communicator::id), ProcRefs>, bool> reached;
    for (const auto& [key, stream] : replay.streams) {
        const std::size_t running = stream.running().size();
        for (std::size_t index = stream.head; index < stream.entries.size(); ++index) {
            const Entry& entry = stream.entries[index];
            if (entry.needs == nullptr || entry.needs->series.empty()) continue;
            ProcRefs partners;
            if (entry.queued->kind != QueuedKind::collective)
                partners = {entry.needs->series[0]->member->proc};
            reached[{key.first, entry.own->member->comm->id, partners}] |= index < stream.head + running;
        }
    }
    for (Wait& wait : waits) {
        if (wait.kind != WaitKind::collective && wait.kind != WaitKind::p2p) continue;
        std::erase_if(wait.waiters, [&](ProcRef id) {
            const auto found = reached.find({id, wait.comm->id, wait.partners});
            return found != reached.end() && !found->second;
        });
    }
    std::erase_if(waits, [](const Wait& wait) { return wait.waiters.empty(); });
}

}  // namespace

void add_queue_waits(const JobView& job, std::vector<Wait>& waits) {
    const auto has_queue = [&](const CommMembers& group) {
        return std::ranges::any_of(group.members, [&](const CommMember& member) {
            return !member.comm->queued.empty() && is_held_in_queue(job, member);
        });
    };
    if (std::ranges::none_of(job.comms(), has_queue)) return;
    const Replay replay(job);
    std::map<std::pair<const Counterparts*, std::uint64_t>, std::size_t> places;
    std::vector<Wait> found;
    for (const auto& [key, stream] : replay.streams) {
        for (const Entry& entry : stream.running()) {
            if (entry.needs == nullptr || !is_held_in_queue(job, *entry.own->member)) continue;
            const auto [place, fresh] = places.try_emplace({entry.needs, entry.queued->last}, found.size());
            if (fresh) found.push_back(wait_in(job, entry));
            found[place->second].waiters.push_back(key.first);
        }
    }
    std::erase_if(found, [](const Wait& wait) { return wait.awaited.empty(); });
    if (!found.empty()) drop_unreached(replay, waits);
    for (Wait& wait : found) {
        sort_unique(wait.waiters);
        if (!replay.is_certain) {
            wait.certainty = Certainty::likely;
            wait.max_class = StallClass::stuck;
        }
        waits.push_back(std::move(wait));
    }
}

}  // namespace nccl_diag
