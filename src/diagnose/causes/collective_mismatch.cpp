#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/digests.h"
#include "evidence/wording.h"

namespace nccl_diag {
namespace {

constexpr std::size_t most_versions = 6;

/// One hook's tracks of a communicator's members.
struct Tracks {
    std::vector<std::pair<SeatId, const Track*>> all;
    bool any_order = false;
};

/// Members whose operations are the same, as far as they were compared.
struct Side {
    SeatIds seats;
    const Track* track = nullptr;
    const Operation* operation = nullptr;
};

Tracks tracks_of(const Group& group, Track Communicator::*track, bool Communicator::*hook) {
    Tracks tracks{.any_order = track == &Communicator::launches};
    std::set<int> ranks;
    for (const auto& [seat, view] : group.members) {
        if (!(view->*hook)) continue;
        // Programs that ran one after another under one NCCL_COMM_ID cannot be told apart.
        if (!ranks.insert(view->rank).second && view->rank >= 0) return {};
        tracks.all.emplace_back(seat, &(view->*track));
        tracks.any_order = tracks.any_order || (view->*track).regrouped;
    }
    return tracks;
}

/// The counts at which two members are known to differ.
std::set<std::uint64_t> disagreements(const Tracks& tracks) {
    std::map<std::uint64_t, Digest> first_seen;
    std::set<std::uint64_t> counts;
    const auto compare = [&](const Digest& digest) {
        if (!agree(first_seen.emplace(digest.count, digest).first->second, digest, tracks.any_order))
            counts.insert(digest.count);
    };
    std::uint64_t fewest = UINT64_MAX;
    for (const auto& [seat, track] : tracks.all) {
        std::ranges::for_each(track->digests, compare);
        if (track->history) compare(track->history->digest);
        if (track->count != 0) fewest = std::min(fewest, track->count);
    }
    for (const auto& [seat, track] : tracks.all) {
        if (const auto digest = digest_at(*track, fewest)) compare(*digest);
    }
    return counts;
}

std::vector<Side> sides_at(const Tracks& tracks, std::uint64_t count) {
    std::map<std::pair<std::uint64_t, std::uint64_t>, Side> by_digest;
    for (const auto& [seat, track] : tracks.all) {
        const auto digest = digest_at(*track, count);
        if (!digest) continue;
        Side& side = by_digest[{digest->sum, tracks.any_order ? 0 : digest->weighted}];
        side.seats.push_back(seat);
        if (side.track == nullptr || !side.track->history) side.track = track;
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
        return std::pair(other.seats.size(), one.seats) < std::pair(one.seats.size(), other.seats);
    });
}

std::size_t seats_in(const std::vector<Side>& sides) {
    std::size_t count = 0;
    for (const Side& side : sides) {
        count += side.seats.size();
    }
    return count;
}

/// The members by what they issued as operation `number`, where their histories still have it.
std::vector<Side> sides_by_operation(const Tracks& tracks, std::uint64_t number) {
    std::map<std::uint64_t, Side> by_fingerprint;
    for (const auto& [seat, track] : tracks.all) {
        if (const Operation* operation = operation_at(*track, number)) {
            Side& side = by_fingerprint[operation->fingerprint];
            side.seats.push_back(seat);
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
    for (std::size_t i = 1; i < std::min(sides.size(), most_versions); ++i) {
        found.push_back(find_divergence(*sides[0].track, *sides[i].track, count, tracks.any_order));
        sides[i].operation = found.back().other;
    }
    const Divergence earliest = *std::ranges::min_element(found, {}, &Divergence::last);
    sides[0].operation = earliest.one;
    for (std::size_t i = found.size(); i > 0; --i) {
        if (found[i - 1].first <= earliest.last) continue;
        sides[0].seats.insert(sides[0].seats.end(), sides[i].seats.begin(), sides[i].seats.end());
        sides.erase(sides.begin() + static_cast<std::ptrdiff_t>(i));
    }
    return earliest;
}

void describe(const Scene& scene, const Communicator& view, const Divergence& where,
              const std::vector<Side>& sides, const SeatIds& culprits, Verdict& verdict) {
    const std::string number = where.first == where.last
                                   ? fmt::format("collective {}", where.last)
                                   : fmt::format("one of collectives {} to {}", where.first, where.last);
    const bool minority = !culprits.empty() && culprits.size() < seats_in(sides);
    verdict.summary = minority
                          ? fmt::format("{} differed from the others in {}", scene.name(culprits), number)
                          : fmt::format("ranks disagree on {}", number);
    verdict.details.push_back(
        fmt::format("the first difference on {} is in {}", communicator_text(view), number));
    for (std::size_t i = 0; i < std::min(sides.size(), most_versions); ++i) {
        const Operation* operation = sides[i].operation;
        verdict.details.push_back(fmt::format(
            "{} issued {}{}", scene.short_name(sides[i].seats),
            operation != nullptr ? operation_text(*operation)
                                 : "an operation that the ledger no longer holds",
            operation != nullptr && where.first != where.last ? fmt::format(" as number {}", where.last)
                                                              : ""));
    }
    verdict.next = {
        "Find the branch or the tensor shape that depends on the rank or its data. "
        "Results from that collective on cannot be trusted, even where nothing hung."};
}

std::optional<Mismatch> mismatch_in(const Scene& scene, const Group& group, const Tracks& tracks) {
    Mismatch mismatch{.verdict = {.cause = Cause::collective_mismatch}};
    std::vector<Side> sides;
    for (const std::uint64_t count : disagreements(tracks)) {
        std::vector<Side> candidate = sides_at(tracks, count);
        if (candidate.size() > 1 && seats_in(candidate) > seats_in(sides)) {
            sides = std::move(candidate);
            mismatch.seen_at = count;
        }
        if (seats_in(sides) == tracks.all.size()) break;
    }
    if (sides.empty()) return std::nullopt;
    largest_first(sides);
    const Divergence where = earliest_divergence(tracks, mismatch.seen_at, sides);
    if (std::vector<Side> exact = sides_by_operation(tracks, where.last);
        where.first == where.last && exact.size() > 1 && seats_in(exact) >= seats_in(sides)) {
        sides = std::move(exact);
    }
    largest_first(sides);

    const Communicator& view = *group.members.front().view;
    const std::size_t size = std::max<std::size_t>(std::max(view.size, 0), tracks.all.size());
    const std::size_t yet_to_vote = size - seats_in(sides);
    const bool majority = sides[0].seats.size() > sides[1].seats.size() + yet_to_vote;
    mismatch.decided = majority || yet_to_vote == 0;
    SeatIds culprits;
    for (std::size_t i = majority ? 1 : 0; mismatch.decided && i < sides.size(); ++i) {
        culprits.insert(culprits.end(), sides[i].seats.begin(), sides[i].seats.end());
    }
    mismatch.settled = std::ranges::all_of(tracks.all, [&](const auto& entry) {
        const auto& [seat, track] = entry;
        const bool has_it =
            track->history && track->history->digest.count >= std::min(track->count, mismatch.seen_at);
        return has_it || track->count == 0 || scene.dead(seat) || !scene.in_sight(seat);
    });
    mismatch.verdict.culprits = scene.culprits(culprits);
    describe(scene, view, where, sides, culprits, mismatch.verdict);
    return mismatch;
}

}  // namespace

std::optional<Mismatch> collective_mismatch(const Scene& scene, const Group& group) {
    if (group.members.size() < 2) return std::nullopt;
    if (auto found =
            mismatch_in(scene, group, tracks_of(group, &Communicator::calls, &Communicator::wrapped)))
        return found;

    // Launches show graph replays and a static NCCL, but several threads report them, in no fixed order. They
    // are compared only at rest, and where wrappers have spoken only to explain a stall.
    const bool at_rest = std::ranges::all_of(group.members, [&](const Member& member) {
        return scene.dead(member.seat) || member.view->state == CommunicatorState::destroyed ||
               scene.since(member.view->changed_at) >= shortest_wait;
    });
    const bool needed = std::ranges::any_of(group.members, [](const Member& member) {
        return !member.view->wrapped || member.view->running != 0;
    });
    if (!at_rest || !needed) return std::nullopt;
    return mismatch_in(scene, group, tracks_of(group, &Communicator::launches, &Communicator::profiled));
}

}  // namespace nccl_diag
