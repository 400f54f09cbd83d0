#include <algorithm>
#include <map>

#include "diagnose/logged/observations.h"
#include "diagnose/waits/digests.h"

namespace nccl_diag {
namespace {

std::uint64_t first_difference(const GroupProgress& group) {
    std::map<std::uint64_t, std::uint64_t> fingerprints;
    std::uint64_t first = 0;
    for (const CollectiveProgress* progress : group) {
        if (!progress->calls.history) continue;
        for (std::uint64_t number = progress->calls.history->digest.count;; --number) {
            const Operation* operation = operation_at(progress->calls, number);
            if (operation == nullptr) break;
            if (operation->fingerprint == 0) continue;
            const bool differs =
                fingerprints.emplace(number, operation->fingerprint).first->second != operation->fingerprint;
            if (differs && (first == 0 || number < first)) first = number;
        }
    }
    return first;
}

}  // namespace

std::optional<Disagreement> disagreement_in(const LogIndex& log, const GroupProgress& group) {
    const std::uint64_t number = first_difference(group);
    if (number == 0) return std::nullopt;
    const CollectiveProgress& first = *group.front();
    const bool named = !first.group.empty();
    Disagreement found{
        .site = site_of({.group = first.group, .description = first.description, .waits_in = number}),
        .support = {named ? Certainty::proved : Certainty::likely}};
    found.site.first = number;
    std::map<int, const CollectiveProgress*> voters;
    for (const CollectiveProgress* progress : group) {
        const Operation* operation = operation_at(progress->calls, number);
        if (operation != nullptr && operation->fingerprint != 0) voters.emplace(progress->rank, progress);
    }
    std::map<std::uint64_t, std::size_t> side_of;
    std::int64_t size = std::max<std::int64_t>(named ? first.size : log.world_size, std::ssize(voters));
    for (const auto& [rank, progress] : voters) {
        const Operation& operation = *operation_at(progress->calls, number);
        const auto [entry, fresh] = side_of.emplace(operation.fingerprint, found.sides.size());
        if (fresh) {
            // A dump's quote is of the operation that its rank waits in, which may be a later one.
            const CallSiteId site = site_at(progress->calls, number);
            found.sides.push_back({.operation = operation,
                                   .quote = site == 0 ? progress->quote : Quote(),
                                   .called = site == 0 ? CallPlace() : progress->call_sites.at(site - 1)});
        }
        const bool numbered_as_job = progress->group.empty() && !progress->origin.rank;
        found.sides[entry->second].ranks.push_back(numbered_as_job ? log.id_of_rank(rank)
                                                                   : member_of(log, *progress));
        size = std::max(size, std::int64_t{rank} + 1);
    }
    found.yet_to_vote = size - voters.size();
    return found.sides.size() > 1 ? std::optional(found) : std::nullopt;
}

}  // namespace nccl_diag
