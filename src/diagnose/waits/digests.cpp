#include "diagnose/waits/digests.h"

#include <algorithm>

namespace nccl_diag {
namespace {

std::uint64_t times(std::uint64_t one, std::uint64_t other) {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(one) * other % digest_modulus);
}

std::uint64_t minus(std::uint64_t one, std::uint64_t other) {
    return (one % digest_modulus + digest_modulus - other % digest_modulus) % digest_modulus;
}

std::uint64_t inverse(std::uint64_t number) {
    std::uint64_t result = 1;
    for (std::uint64_t power = digest_modulus - 2; power != 0; power >>= 1, number = times(number, number)) {
        if ((power & 1) != 0) result = times(result, number);
    }
    return result;
}

/// If a single operation differs, the two sums differ by d and by number * d.
std::optional<Divergence> single_difference(const Track& one, const Track& other, std::uint64_t count) {
    const Digest ours = *digest_at(one, count);
    const Digest theirs = *digest_at(other, count);
    const std::uint64_t difference = minus(ours.sum, theirs.sum);
    const std::uint64_t number = times(minus(ours.weighted, theirs.weighted), inverse(difference));
    if (number == 0 || number > count || !one.history || !other.history) return std::nullopt;
    // The same difference made several times gives their mean place, but then matches no pair of shapes.
    for (const Shape& our_shape : one.history->shapes) {
        for (const Shape& their_shape : other.history->shapes) {
            if (minus(our_shape.operation.fingerprint, their_shape.operation.fingerprint) == difference) {
                return Divergence{number, number, &our_shape.operation, &their_shape.operation};
            }
        }
    }
    return std::nullopt;
}

/// The earliest shape that `one` used before `other` did.
const Shape* earliest_new_shape(const History& one, const History& other) {
    const Shape* earliest = nullptr;
    for (const Shape& shape : one.shapes) {
        const bool shared = std::ranges::any_of(other.shapes, [&](const Shape& theirs) {
            return theirs.operation.fingerprint == shape.operation.fingerprint &&
                   theirs.first_use <= shape.first_use;
        });
        if (shape.first_use == 0 || shared) continue;
        if (earliest == nullptr || shape.first_use < earliest->first_use) earliest = &shape;
    }
    return earliest;
}

void narrow_by_shapes(const History& one, const History& other, Divergence& divergence) {
    const Shape* ours = earliest_new_shape(one, other);
    const Shape* theirs = earliest_new_shape(other, one);
    for (const Shape* shape : {ours, theirs}) {
        if (shape != nullptr && shape->first_use >= divergence.first) {
            divergence.last = std::min(divergence.last, shape->first_use);
        }
    }
    if (ours != nullptr && ours->first_use == divergence.last) divergence.one = &ours->operation;
    if (theirs != nullptr && theirs->first_use == divergence.last) divergence.other = &theirs->operation;
}

}  // namespace

const Operation* operation_at(const Track& track, std::uint64_t number) {
    if (!track.history || number == 0 || number > track.history->digest.count) return nullptr;
    const History& history = *track.history;
    const std::uint64_t back = history.digest.count - number;
    if (back >= history.recent.size()) return nullptr;
    const auto shape = static_cast<std::size_t>(history.recent[history.recent.size() - 1 - back]);
    return shape < history.shapes.size() ? &history.shapes[shape].operation : nullptr;
}

CallSiteId site_at(const Track& track, std::uint64_t number, const Operation* operation) {
    if (!track.history || number == 0 || number > track.history->digest.count) return 0;
    const History& history = *track.history;
    const std::uint64_t back = history.digest.count - number;
    if (back < history.sites.size()) return history.sites[history.sites.size() - 1 - back];
    for (const Shape& shape : history.shapes) {
        const bool is_it = operation != nullptr && shape.operation.fingerprint == operation->fingerprint;
        if (is_it && (shape.first_use == number || !shape.has_other_sites)) return shape.site;
    }
    return 0;
}

std::optional<Digest> digest_at(const Track& track, std::uint64_t count) {
    if (count == 0) return Digest{};
    const auto reported = std::ranges::find(track.digests, count, &Digest::count);
    if (reported != track.digests.end()) return *reported;
    if (!track.history || count > track.history->digest.count) return std::nullopt;
    Digest digest = track.history->digest;
    if (digest.count - count > track.history->recent.size()) return std::nullopt;
    if (std::ranges::count(track.history->mid_group, count) != 0) return std::nullopt;
    for (; digest.count > count; --digest.count) {
        const Operation* operation = operation_at(track, digest.count);
        if (operation == nullptr) return std::nullopt;
        digest.sum = minus(digest.sum, operation->fingerprint);
        digest.weighted = minus(digest.weighted, times(digest.count, operation->fingerprint));
    }
    return digest;
}

bool agree(const Digest& one, const Digest& other, bool any_order) {
    return one.sum == other.sum && (any_order || one.weighted == other.weighted);
}

Divergence find_divergence(const Track& one, const Track& other, std::uint64_t count, bool any_order) {
    std::vector<std::uint64_t> points;
    for (const Track* track : {&one, &other}) {
        for (const Digest& digest : track->digests) {
            points.push_back(digest.count);
        }
        const std::size_t kept = track->history ? track->history->recent.size() : 0;
        for (std::size_t back = 0;
             kept != 0 && back <= std::min<std::uint64_t>(kept, track->history->digest.count); ++back) {
            points.push_back(track->history->digest.count - back);
        }
    }
    std::ranges::sort(points);

    Divergence divergence{.last = count};
    for (const std::uint64_t point : points) {
        const auto ours = digest_at(one, point);
        const auto theirs = digest_at(other, point);
        if (point >= divergence.last || !ours || !theirs) continue;
        if (agree(*ours, *theirs, any_order)) {
            divergence.first = point + 1;
        } else {
            divergence.last = point;
        }
    }
    for (std::uint64_t number = divergence.first; number <= divergence.last; ++number) {
        const Operation* ours = operation_at(one, number);
        const Operation* theirs = operation_at(other, number);
        if (ours == nullptr || theirs == nullptr) break;
        if (ours->fingerprint != theirs->fingerprint) return {number, number, ours, theirs};
    }
    if (const auto single = single_difference(one, other, divergence.last)) return *single;
    if (one.history && other.history) narrow_by_shapes(*one.history, *other.history, divergence);
    return divergence;
}

}  // namespace nccl_diag
