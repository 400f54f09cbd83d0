#include "diagnose/live/mismatches.h"

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/call_sites.h"
#include "diagnose/waits/digests.h"
#include "evidence/names.h"
#include "util/vote.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_sides = 6;

/// One hook's tracks of a communicator's members.
struct Tracks {
    std::vector<std::pair<ProcRef, const Track*>> all;
    bool any_order = false;
};

/// Members whose operations are the same, as far as they were compared.
struct Side {
    ProcRefs procs;
    const Track* track = nullptr;
    const Operation* operation = nullptr;
};

/// Of a large step only a few send histories. Each stands for all who have issued the same operations.
void share_histories(Tracks& tracks) {
    const auto key_of = [](const Track& track) {
        const Digest& latest = track.digests.back();
        return std::tuple(latest.count, latest.sum, latest.weighted);
    };
    std::map<decltype(key_of({})), const Track*> with_history;
    for (const auto& [proc, track] : tracks.all) {
        if (track->history && !track->digests.empty()) with_history.emplace(key_of(*track), track);
    }
    for (auto& [proc, track] : tracks.all) {
        if (with_history.empty() || track->history || track->digests.empty()) continue;
        if (const auto same = with_history.find(key_of(*track)); same != with_history.end())
            track = same->second;
    }
}

/// Whether all members sent the very same digests. That is nearly always so, and is far cheaper to see than
/// that they agree.
bool are_identical(const CommMembers& group, Track Communicator::*track) {
    const Track& first = group.members.front().comm->*track;
    return std::ranges::all_of(group.members, [&](const CommMember& member) {
        const Track& own = member.comm->*track;
        return !own.history && own.digests == first.digests;
    });
}

Tracks tracks_of(const JobView& job, const CommMembers& group, Track Communicator::*track,
                 bool Communicator::*hook) {
    if (are_identical(group, track)) return {};
    Tracks tracks{.any_order = track == &Communicator::launches};
    std::vector<int> ranks;
    for (const auto& [proc, comm] : group.members) {
        if (!(comm->*hook)) continue;
        if (comm->rank >= 0) ranks.push_back(comm->rank);
        tracks.all.emplace_back(proc, &(comm->*track));
        tracks.any_order = tracks.any_order || (comm->*track).regrouped;
    }
    // Programs that ran one after another under one NCCL_COMM_ID cannot be told apart.
    std::ranges::sort(ranks);
    if (std::ranges::adjacent_find(ranks) != ranks.end()) return {};
    if (job.evidence().large) share_histories(tracks);
    return tracks;
}

/// The counts at which two members are known to differ.
std::set<std::uint64_t> disagreements(const Tracks& tracks) {
    std::map<std::uint64_t, Digest> first_seen;
    std::set<std::uint64_t> counts;
    const auto compare = [&](const Digest& digest) {
        if (!agree(first_seen.try_emplace(digest.count, digest).first->second, digest, tracks.any_order))
            counts.insert(digest.count);
    };
    std::uint64_t fewest = UINT64_MAX;
    // The histories that explain a mismatch are kept while the ranks run on, each at its own count.
    std::uint64_t shortest_history = UINT64_MAX;
    for (const auto& [proc, track] : tracks.all) {
        std::ranges::for_each(track->digests, compare);
        if (track->history) compare(track->history->digest);
        if (track->history && track->history->digest.count != 0)
            shortest_history = std::min(shortest_history, track->history->digest.count);
        if (track->count != 0) fewest = std::min(fewest, track->count);
    }
    for (const auto& [proc, track] : tracks.all) {
        for (const std::uint64_t count : {fewest, shortest_history}) {
            if (const auto digest = digest_at(*track, count)) compare(*digest);
        }
    }
    return counts;
}

std::vector<Side> sides_at(const Tracks& tracks, std::uint64_t count) {
    std::map<std::pair<std::uint64_t, std::uint64_t>, Side> by_digest;
    for (const auto& [proc, track] : tracks.all) {
        const auto digest = digest_at(*track, count);
        if (!digest) continue;
        Side& side = by_digest[{digest->sum, tracks.any_order ? 0 : digest->weighted}];
        side.procs.push_back(proc);
        const auto reach = [](const Track& own) { return own.history ? own.history->digest.count : 0; };
        if (side.track == nullptr || reach(*side.track) < std::min(count, reach(*track))) side.track = track;
    }
    std::vector<Side> sides;
    sides.reserve(by_digest.size());
    for (auto& [digest, side] : by_digest) {
        sides.push_back(std::move(side));
    }
    return sides;
}

void largest_first(std::vector<Side>& sides) {
    std::ranges::sort(sides, [](const Side& one, const Side& other) {
        return std::pair(other.procs.size(), one.procs) < std::pair(one.procs.size(), other.procs);
    });
}

std::size_t procs_in(const std::vector<Side>& sides) {
    std::size_t count = 0;
    for (const Side& side : sides) {
        count += side.procs.size();
    }
    return count;
}

/// The members by what they issued as operation `number`, where their histories still have it.
std::vector<Side> sides_by_operation(const Tracks& tracks, std::uint64_t number) {
    std::map<std::uint64_t, Side> by_fingerprint;
    for (const auto& [proc, track] : tracks.all) {
        if (const Operation* operation = operation_at(*track, number)) {
            Side& side = by_fingerprint[operation->fingerprint];
            side.procs.push_back(proc);
            side.operation = operation;
        }
    }
    std::vector<Side> sides;
    sides.reserve(by_fingerprint.size());
    for (auto& [fingerprint, side] : by_fingerprint) {
        sides.push_back(std::move(side));
    }
    return sides;
}

/// Finds the earliest difference from the largest side. Sides that part from it only later then join it.
Divergence earliest_divergence(const Tracks& tracks, std::uint64_t count, std::vector<Side>& sides) {
    std::vector<Divergence> found;
    for (std::size_t i = 1; i < std::min(sides.size(), max_sides); ++i) {
        found.push_back(find_divergence(*sides[0].track, *sides[i].track, count, tracks.any_order));
        sides[i].operation = found.back().other;
    }
    const Divergence earliest = *std::ranges::min_element(found, {}, &Divergence::last);
    sides[0].operation = earliest.one;
    for (std::size_t i = found.size(); i > 0; --i) {
        if (found[i - 1].first <= earliest.last) continue;
        sides[0].procs.insert(sides[0].procs.end(), sides[i].procs.begin(), sides[i].procs.end());
        sides.erase(sides.begin() + static_cast<std::ptrdiff_t>(i));
    }
    return earliest;
}

/// Whether the history that would explain `count` has come, or never will.
bool has_sent_history(const JobView& job, ProcRef proc, const Track& track, std::uint64_t count) {
    const bool has_it = track.history && track.history->digest.count >= std::min(track.count, count);
    return has_it || track.count == 0 || job.dead(proc) || !job.in_sight(proc);
}

/// In a large step only the ranks that are asked send a history, and one of each side is enough.
void choose_ranks_to_ask(const JobView& job, const std::vector<Side>& sides, Mismatch& mismatch) {
    mismatch.settled = true;
    for (std::size_t i = 0; i < std::min(sides.size(), max_sides); ++i) {
        const auto member = std::ranges::find_if(
            sides[i].procs, [&](ProcRef id) { return !job.dead(id) && job.in_sight(id); });
        if (member == sides[i].procs.end() ||
            has_sent_history(job, *member, *sides[i].track, mismatch.seen_at))
            continue;
        mismatch.to_ask.push_back(*member);
        mismatch.settled = false;
    }
}

std::optional<Mismatch> mismatch_in(const JobView& job, const CommMembers& group, const Tracks& tracks,
                                    bool calls_numbered_alike) {
    Mismatch mismatch;
    std::vector<Side> sides;
    for (const std::uint64_t count : disagreements(tracks)) {
        std::vector<Side> candidate = sides_at(tracks, count);
        if (candidate.size() > 1 && procs_in(candidate) > procs_in(sides)) {
            sides = std::move(candidate);
            mismatch.seen_at = count;
        }
        if (procs_in(sides) == tracks.all.size()) break;
    }
    if (sides.empty()) return std::nullopt;
    largest_first(sides);
    if (job.evidence().large) {
        choose_ranks_to_ask(job, sides, mismatch);
    } else {
        mismatch.settled = std::ranges::all_of(tracks.all, [&](const auto& entry) {
            return has_sent_history(job, entry.first, *entry.second, mismatch.seen_at);
        });
    }
    const Divergence where = earliest_divergence(tracks, mismatch.seen_at, sides);
    if (std::vector<Side> exact = sides_by_operation(tracks, where.last);
        where.first == where.last && exact.size() > 1 && procs_in(exact) >= procs_in(sides)) {
        sides = std::move(exact);
    }
    largest_first(sides);

    const Communicator& comm = *group.members.front().comm;
    const std::size_t size = std::max<std::size_t>(std::max(comm.size, 0), tracks.all.size());
    Disagreement& found = mismatch.disagreement;
    found = {.site = {.kind = SiteKind::collective,
                      .number = where.last,
                      .first = where.first,
                      .comm = name_of(comm)},
             .yet_to_vote = size - procs_in(sides),
             .support = {Certainty::proved}};
    mismatch.decided = minority_vote(
                           sides, [](const Side& side) { return side.procs.size(); }, found.yet_to_vote)
                           .decided;
    for (const Side& side : sides) {
        found.sides.push_back({job.ids_of(side.procs),
                               side.operation != nullptr ? std::optional(*side.operation) : std::nullopt});
    }
    if (calls_numbered_alike) add_call_sites(job, group, found);
    return mismatch;
}

}  // namespace

std::optional<Mismatch> find_mismatch(const JobView& job, const CommMembers& group) {
    if (group.members.size() < 2 || group.mixes_exchanges) return std::nullopt;
    if (auto found = mismatch_in(job, group,
                                 tracks_of(job, group, &Communicator::calls, &Communicator::wrapped), true))
        return found;

    // Launches show graph replays and a static NCCL, but several threads report them, in no fixed order. They
    // are compared only at rest, and where wrappers have spoken only to explain a stall.
    const bool at_rest = std::ranges::all_of(group.members, [&](const CommMember& member) {
        return job.dead(member.proc) || member.comm->state == CommunicatorState::destroyed ||
               job.since(member.comm->changed_at) >= job.stillness();
    });
    const bool needed = std::ranges::any_of(group.members, [](const CommMember& member) {
        return !member.comm->wrapped || member.comm->running != 0;
    });
    if (!at_rest || !needed || !group.sees_gpu) return std::nullopt;
    return mismatch_in(job, group, tracks_of(job, group, &Communicator::launches, &Communicator::profiled),
                       false);
}

}  // namespace nccl_diag
