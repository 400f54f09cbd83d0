#include "agent/ledger_records.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <span>
#include <tuple>

namespace nccl_diag {
namespace {

static_assert(ledger::modulus == digest_modulus);

constexpr const char* function_names[] = {"Collective", "AllReduce", "Reduce",   "ReduceScatter",
                                          "Broadcast",  "AllGather", "AlltoAll", "AlltoAllv",
                                          "Gather",     "Scatter"};
constexpr const char* type_names[] = {"int8",    "uint8",    "int32",      "uint32",
                                      "int64",   "uint64",   "float16",    "float32",
                                      "float64", "bfloat16", "float8e4m3", "float8e5m2"};
constexpr const char* reduction_names[] = {"sum", "prod", "max", "min", "avg", "custom"};
constexpr const char* host_call_names[] = {"", "ncclCommWindowRegister", "ncclDevCommCreate",
                                           "ncclCommSuspend", "ncclCommResume"};
constexpr Origin origins[] = {Origin::unknown, Origin::unique_id, Origin::init_all,
                              Origin::split,   Origin::shrink,    Origin::grow};
/// From ledger::State::initialising on.
constexpr CommunicatorState states[] = {CommunicatorState::initialising, CommunicatorState::ready,
                                        CommunicatorState::failed,       CommunicatorState::closing,
                                        CommunicatorState::destroyed,    CommunicatorState::aborted};

template <typename Enum>
const char* name_in(std::span<const char* const> names, Enum value) {
    const auto index = static_cast<std::size_t>(value);
    return index < names.size() ? names[index] : "";
}

Operation to_operation(const ledger::Collective& collective) {
    return {.function = name_in(function_names, collective.function),
            .count = collective.count,
            .type = name_in(type_names, collective.type),
            .reduction = name_in(reduction_names, collective.reduction),
            .root = collective.root < 0 ? std::nullopt : std::optional(collective.root),
            .fingerprint = ledger::fingerprint(collective)};
}

Digest to_digest(const ledger::Sums& sums) {
    return {sums.count, ledger::residue(sums.sum), ledger::residue(sums.weighted)};
}

std::optional<History> try_history(const ledger::CollectiveCounts& counts,
                                   const ledger::CollectiveRing& recent) {
    const std::uint32_t rollbacks = counts.rollbacks.get();
    const std::optional<ledger::Sums> sums = counts.latest.get();
    if (!sums) return std::nullopt;
    // The ring is copied first, newest entry first, since the writer is overwriting the oldest.
    std::vector<ledger::Collective> ring(std::min<std::uint64_t>(sums->count, ledger::recent_count));
    for (std::size_t age = 0; age < ring.size(); ++age) {
        ring[age] = recent.ring[(sums->count - age) % ledger::ring_size].get();
    }
    std::vector<CallSiteId> sites(ring.size());
    for (std::size_t age = 0; age < sites.size(); ++age) {
        sites[age] = recent.sites[(sums->count - age) % ledger::ring_size].get();
    }
    const std::uint64_t ahead =
        std::min<std::uint64_t>(counts.written.get() - sums->count, ledger::ring_size);
    ring.resize(std::min<std::uint64_t>(ring.size(), ledger::ring_size - ahead));

    History history{.digest = to_digest(*sums)};
    // Each distinct shape gets one place in the history.
    std::map<std::tuple<std::uint64_t, int, ledger::Function, ledger::Type, ledger::Reduction>, int> places;
    const auto place_of = [&](const ledger::Collective& c, std::uint64_t first_use) {
        const auto [entry, added] =
            places.try_emplace({c.count, c.root, c.function, c.type, c.reduction}, history.shapes.size());
        if (added) history.shapes.push_back({to_operation(c), first_use});
        return entry->second;
    };
    const std::size_t shape_count = std::min<std::size_t>(counts.shape_count.get(), ledger::shape_capacity);
    for (std::size_t i = 0; i < shape_count; ++i) {
        const ledger::ShapeUse use = recent.shapes[i].get();
        if (use.first_use > sums->count) continue;
        Shape& shape = history.shapes.at(place_of(use.collective, use.first_use));
        shape.site = recent.shape_sites[i].get();
        shape.has_other_sites = recent.shape_has_other_sites[i].get() != 0;
    }
    for (std::size_t age = ring.size(); age-- > 0;) {
        history.recent.push_back(place_of(ring[age], 0));
        history.sites.push_back(sites[age]);
        if (ring[age].joined) history.mid_group.push_back(sums->count - age - 1);
    }
    if (std::ranges::all_of(history.sites, std::logical_not())) history.sites.clear();
    if (counts.rollbacks.get() != rollbacks) return std::nullopt;
    return history;
}

/// `recent` is null if no history is wanted.
std::optional<Track> read_track(const ledger::CollectiveCounts& counts,
                                const ledger::CollectiveRing* recent) {
    const std::optional<ledger::Sums> latest = counts.latest.get();
    if (!latest) return std::nullopt;
    Track track{.count = latest->count, .regrouped = counts.regrouped.get() != 0};
    if (track.count == 0) return track;
    for (int attempt = 0; recent && !track.history && attempt < 3; ++attempt) {
        track.history = try_history(counts, *recent);
    }
    const Digest newest = track.history ? track.history->digest : to_digest(*latest);
    track.count = newest.count;
    for (std::size_t level = ledger::milestone_count; level-- > 0;) {
        const std::optional<ledger::Sums> sums = counts.milestones[level].get();
        const std::uint64_t previous = track.digests.empty() ? 0 : track.digests.back().count;
        if (sums && sums->count > previous && sums->count < track.count)
            track.digests.push_back(to_digest(*sums));
    }
    track.digests.push_back(newest);
    return track;
}

using PeersRunning = std::array<std::array<bool, 2>, ledger::peer_capacity>;

PeersRunning read_gpu(const ledger::Gpu& gpu, const ledger::Detail& detail, Communicator& communicator) {
    PeersRunning peers{};
    for (const ledger::Direction direction : {ledger::sending, ledger::receiving}) {
        for (std::uint64_t busy = gpu.busy[direction].get(); busy != 0; busy &= busy - 1) {
            const ledger::Work work = detail.lanes[direction][std::countr_zero(busy)].get();
            if (work.is_p2p) {
                communicator.in_p2p = true;
                if (work.peer < peers.size()) peers[work.peer][direction] = true;
            } else if (communicator.running == 0 || work.number < communicator.running) {
                communicator.running = work.number;
            }
        }
    }
    return peers;
}

void read_sizes(const ledger::P2pSizes& sizes, std::size_t max_recent, P2pCounts& counts) {
    const ledger::Sums sums = sizes.sums.get().value_or(ledger::Sums{});
    counts.sizes = {sums.count, sums.sum, sums.weighted};
    const std::uint64_t kept = std::min(sums.count, max_recent);
    for (std::uint64_t age = kept; age-- > 0;) {
        const std::uint64_t entry = sizes.ring[(sums.count - age) % ledger::p2p_ring_size].get();
        counts.recent.push_back({entry >> 16, static_cast<ledger::SiteId>(entry)});
    }
    const std::uint64_t written = sizes.sums.get().value_or(ledger::Sums{}).count - sums.count + 1;
    if (written + kept > ledger::p2p_ring_size) counts.recent.clear();
}

std::vector<PeerTraffic> read_peers(const ledger::Summary& summary, const ledger::Detail& detail,
                                    const PeersRunning& running) {
    std::vector<PeerTraffic> peers;
    const std::size_t extent = std::min<std::size_t>(summary.life.peer_extent.get(), ledger::peer_capacity);
    // An all-to-all has many peers, and the collector holds them all for every rank.
    const std::size_t max_recent = extent <= 16 ? ledger::p2p_ring_size - 1 : 4;
    for (std::size_t index = 0; index < extent; ++index) {
        const ledger::Peer& peer = detail.peers[index];
        const auto rank = static_cast<int>(peer.rank_plus_one.get() - 1);
        const auto p2p_ops = [&](ledger::Direction way) {
            const std::uint64_t started = peer.started[way].get();
            const std::uint64_t launched = peer.launched[way].get();
            P2pCounts counts{peer.called[way].get(), launched, std::min(started, launched),
                             running[index][way]};
            if (summary.life.p2p_sizes_unknown.get() == 0)
                read_sizes(detail.p2p_sizes[index][way], max_recent, counts);
            return counts;
        };
        const PeerTraffic traffic{rank, p2p_ops(ledger::sending), p2p_ops(ledger::receiving),
                                  peer.called[ledger::signalling].get(),
                                  peer.called[ledger::awaiting_signal].get()};
        if (rank >= 0 && traffic != PeerTraffic{rank}) peers.push_back(traffic);
    }
    std::ranges::sort(peers, {}, &PeerTraffic::peer);
    return peers;
}

Communicator identify(const ledger::Identity& identity, const ledger::Detail& detail) {
    const auto origin = static_cast<std::size_t>(identity.origin);
    Communicator communicator{
        .id = identity.id,
        .nccl_hash = identity.nccl_hash,
        .origin = origin < std::size(origins) ? origins[origin] : Origin::unknown,
        .rank = std::max(identity.rank, -1),
        .size = std::max(identity.size, 0),
        .init_call = std::string(identity.init_call, strnlen(identity.init_call, sizeof identity.init_call)),
        .name = std::string(identity.name, strnlen(identity.name, sizeof identity.name)),
        .made_at = static_cast<CallSiteId>(identity.made_at),
        .entered_at = {static_cast<Seconds>(identity.entered_ns) * 1e-9}};
    // With only part of a shrink's excluded ranks, the others would seem to be missing.
    if (identity.excluded_count > ledger::excluded_capacity) {
        communicator.origin = Origin::unknown;
        return communicator;
    }
    communicator.parent_serial = identity.parent_serial;
    communicator.child_number = identity.child_number;
    for (std::size_t i = 0; i < identity.excluded_count; ++i) {
        communicator.excluded.push_back(detail.excluded[i].get());
    }
    std::ranges::sort(communicator.excluded);
    return communicator;
}

void read_counters(const ledger::Summary& summary, Communicator& communicator) {
    communicator.error = summary.life.error.get();
    communicator.closed_at = summary.life.closed_at.get();
    communicator.children = summary.life.children.get();
    communicator.wrapped = summary.life.wrapped.get() != 0;
    communicator.profiled = summary.life.profiled.get() != 0;
    communicator.peers_incomplete = summary.life.peers_incomplete.get() != 0;
    communicator.thread = summary.calls.thread.get();
    communicator.in_call = summary.calls.in_call.get() != 0 && !has_closed(communicator);
    if (communicator.in_call)
        communicator.host_call = name_in(host_call_names, summary.calls.host_call.get());
    communicator.host_calls = summary.calls.host_calls.get();
    communicator.exchanges = summary.calls.exchanges.get();
    communicator.p2p_ops = (communicator.wrapped ? summary.calls.p2p_ops : summary.launches.p2p_ops).get();
    communicator.time_inside.total = static_cast<Seconds>(summary.gpu.inside_ns.get()) * 1e-9;
    std::ranges::transform(summary.gpu.longer_than, communicator.time_inside.longer_than.begin(),
                           &ledger::Cell<std::uint64_t>::get);
}

}  // namespace

std::uint64_t revision_of(const ledger::Summary& summary) {
    return summary.life.revision.get() + summary.calls.revision.get() + summary.launches.revision.get() +
           summary.gpu.revision.get();
}

std::uint64_t replays_of(const ledger::Summary& summary, const ledger::Driver& driver) {
    const std::uint64_t captured_at = summary.calls.captured_at.get();
    return captured_at == 0 ? 0 : std::max(driver.graph_launches.get() + 1, captured_at) - captured_at;
}

std::vector<Queued> read_queue(const ledger::Summary& summary, const ledger::Detail& detail,
                               const ledger::Driver& driver) {
    const std::uint64_t awaited = driver.tickets_awaited.get();
    const std::uint64_t end = summary.calls.queued.get();
    std::vector<Queued> queue;
    // The oldest entry is the one that the writer may be replacing.
    for (std::uint64_t at = end - std::min(end, ledger::queue_size - 1); at != end; ++at) {
        const ledger::Queued entry = detail.queue[at % ledger::queue_size].get();
        if (entry.ticket <= awaited || entry.count == 0 || entry.count > entry.last) continue;
        const QueuedKind kind = entry.peer < 0                       ? QueuedKind::collective
                                : entry.direction == ledger::sending ? QueuedKind::send
                                                                     : QueuedKind::receive;
        queue.push_back({entry.ticket, entry.stream, kind, std::max(entry.peer, 0),
                         entry.last - entry.count + 1, entry.last,
                         static_cast<Blocking>(std::min(entry.blocking, ledger::Blocking::always))});
    }
    return summary.calls.queued.get() == end ? queue : std::vector<Queued>();
}

bool has_closed(const Communicator& communicator) {
    using enum CommunicatorState;
    return communicator.state == failed || communicator.state == destroyed || communicator.state == aborted;
}

std::optional<Communicator> read_record(const ledger::Summary& summary, const ledger::Detail& detail,
                                        bool in_detail) {
    const std::uint32_t serial = summary.life.serial.get();
    const auto state = static_cast<std::size_t>(summary.life.state.get()) - 1;
    const std::optional<ledger::Identity> identity = summary.life.identity.get();
    if (serial == 0 || state >= std::size(states) || !identity) return std::nullopt;
    Communicator communicator = identify(*identity, detail);
    communicator.serial = serial;
    communicator.state = states[state];
    read_counters(summary, communicator);
    in_detail = in_detail || has_closed(communicator);

    // Counts are read from the GPU's back to the calls', so that none is ahead of the one that feeds it.
    const bool gpu_known = communicator.profiled && !has_closed(communicator);
    const PeersRunning running = gpu_known ? read_gpu(summary.gpu, detail, communicator) : PeersRunning{};
    const std::uint64_t started = summary.gpu.started.get();
    if (in_detail) communicator.peers = read_peers(summary, detail, running);
    std::optional<Track> launches =
        read_track(summary.launches.counts, in_detail ? &detail.launches : nullptr);
    std::optional<Track> calls = read_track(summary.calls.counts, in_detail ? &detail.calls : nullptr);
    if (!launches || !calls) return std::nullopt;
    if (summary.life.launches_partial.get() == 0) communicator.launches = std::move(*launches);
    communicator.calls = std::move(*calls);
    communicator.started = std::min(started, communicator.launches.count);
    communicator.running = std::min(communicator.running, communicator.started);

    if (summary.life.serial.get() != serial) return std::nullopt;
    return communicator;
}

}  // namespace nccl_diag
