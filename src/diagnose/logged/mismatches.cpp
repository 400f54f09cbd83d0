#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/logged/rules.h"
#include "diagnose/waits/digests.h"
#include "evidence/wording.h"

namespace nccl_diag::logged {
namespace {

constexpr std::size_t max_ways_cited = 4;
constexpr const char* find_the_branch =
    "Find the branch or the tensor shape that depends on the rank or its data. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL checks each of PyTorch's collectives.";

/// The ranks that issued the same as one collective.
struct Way {
    const Operation* operation = nullptr;
    std::map<int, const CollectiveProgress*> by_rank;
};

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

/// The largest first.
std::vector<Way> ways_at(const GroupProgress& group, std::uint64_t number) {
    std::vector<Way> ways;
    std::map<std::uint64_t, std::size_t> way_of;
    std::set<int> voted;
    for (const CollectiveProgress* progress : group) {
        const Operation* operation = operation_at(progress->calls, number);
        if (operation == nullptr || operation->fingerprint == 0 || !voted.insert(progress->rank).second)
            continue;
        const auto [entry, fresh] = way_of.emplace(operation->fingerprint, ways.size());
        if (fresh) ways.push_back({operation});
        ways[entry->second].by_rank.emplace(progress->rank, progress);
    }
    std::ranges::stable_sort(ways, std::greater(), [](const Way& way) { return way.by_rank.size(); });
    return ways;
}

Ruling mismatch_among(const LogIndex& hearing, const GroupProgress& group) {
    const std::uint64_t number = first_difference(group);
    const std::vector<Way> ways = number == 0 ? std::vector<Way>() : ways_at(group, number);
    if (ways.size() < 2) return std::nullopt;
    std::size_t voters = 0;
    std::size_t size = std::max(0, group.front()->group.empty() ? hearing.world_size() : group.front()->size);
    for (const Way& way : ways) {
        voters += way.by_rank.size();
        size = std::max<std::size_t>(size, std::max(0L, way.by_rank.rbegin()->first + 1L));
    }
    const std::size_t yet_to_vote = std::max(size, voters) - voters;
    const bool majority = ways[0].by_rank.size() > ways[1].by_rank.size() + yet_to_vote;

    Verdict verdict{.cause = Cause::collective_mismatch,
                    .certainty = group.front()->group.empty() ? Certainty::likely : Certainty::proved,
                    .next = {find_the_branch}};
    LineOrigins odd;
    for (std::size_t index = 0; index < ways.size(); ++index) {
        LineOrigins origins;
        for (const auto& [rank, progress] : ways[index].by_rank) {
            const bool plain = progress->group.empty() && !progress->origin.rank;
            origins.push_back(plain ? hearing.origin_of(rank) : member_of(hearing, *progress));
        }
        if (majority ? index > 0 : yet_to_vote == 0) odd.insert(odd.end(), origins.begin(), origins.end());
        if (index >= max_ways_cited) continue;
        verdict.details.push_back(
            fmt::format("{} issued {}", name_of(origins), operation_text(*ways[index].operation)));
        cite(verdict, ways[index].by_rank.begin()->second->quote, origins.front());
    }
    verdict.culprits = culprits_of(odd);
    const std::string& name = group.front()->group;
    const std::string where = fmt::format("collective {}{}{}", number, name.empty() ? "" : " of ", name);
    verdict.summary = majority ? fmt::format("{} differed from the others in {}", name_of(odd), where)
                               : "ranks disagree on " + where;
    return verdict;
}

/// Each of PyTorch's checks compares two ranks. One that is in all of several pairs is the odd one.
LineOrigins odd_in_checks(const LogIndex& hearing, const Clues& clues) {
    std::set<std::vector<int>> pairs;
    for (const Clue* clue : clues) {
        const bool in_subgroup =
            clue->origin.rank && std::ranges::count(clue->ranks, *clue->origin.rank) == 0;
        if (in_subgroup && !clue->ranks.empty()) return {};
        if (!clue->ranks.empty()) pairs.insert(clue->ranks);
    }
    std::map<int, std::size_t> pairs_with;
    for (const auto& pair : pairs) {
        for (const int rank : pair) {
            ++pairs_with[rank];
        }
    }
    const bool decided = pairs.size() > 1 || hearing.world_size() == 2;
    LineOrigins odd;
    for (const auto& [rank, count] : pairs_with) {
        if (decided && count == pairs.size()) odd.push_back(hearing.origin_of(rank));
    }
    return odd;
}

}  // namespace

Ruling unequal_operations(const LogIndex& hearing) {
    for (const GroupProgress& group : groups_of(hearing)) {
        if (Ruling verdict = mismatch_among(hearing, group)) return verdict;
    }
    // DDP's checks go through NCCL, and compare whatever an aborted collective left behind.
    const Onset waits(hearing.clues({Sign::timed_out}));
    const Clues clues = only(hearing.clues({Sign::operations_differ}), [&](const Clue* clue) {
        return !says(*clue, {"DDP expects", "params["}) || waits.precedes(*clue) != true;
    });
    if (clues.empty()) return std::nullopt;
    const LineOrigins odd = odd_in_checks(hearing, clues);
    Verdict verdict{.cause = Cause::collective_mismatch,
                    .summary = odd.size() == 1 ? name_of(odd) + " differed from the others in a collective"
                                               : "ranks disagree on a collective or its size",
                    .culprits = culprits_of(odd),
                    .next = {find_the_branch}};
    if (clues.front()->from_nccl) {
        verdict.certainty = Certainty::likely;
        verdict.next.emplace_back(
            "Ranks that differ in NCCL_ALGO, NCCL_PROTO or NCCL's release get the same warning.");
    }
    cite(verdict, clues);
    return verdict;
}

Ruling unequal_inits(const LogIndex& hearing) {
    const Clues refusals = hearing.clues({Sign::init_refused});
    Ruling verdict;
    for (const CommMembers& group : hearing.job().comms()) {
        if (!verdict && !hearing.parties().empty()) verdict = init_mismatch(hearing.job(), group);
    }
    if (verdict) {
        verdict->stall_class = StallClass::none;
        verdict->stalled_for = 0;
        const Culprit& first = verdict->culprits.front();
        const auto odd = std::ranges::find_if(hearing.parties(), [&](const Party* party) {
            return party->origin.rank == first.rank && party->origin.host == first.host;
        });
        if (odd != hearing.parties().end()) cite(*verdict, (*odd)->key_lines->progress, (*odd)->origin);
    } else if (!refusals.empty()) {
        // The warning comes from the rank that hosts the rendezvous, whoever is at fault.
        verdict = {.cause = Cause::init_mismatch,
                   .summary = says(*refusals.front(), {"checked in"})
                                  ? "two processes entered NCCL init as the same rank"
                                  : "ranks disagree on the communicator's size",
                   .next = {"Take the rank and the world size from one source on every rank, such as "
                            "SLURM_PROCID and SLURM_NTASKS."}};
    }
    if (verdict) cite(*verdict, refusals, 1);
    return verdict;
}

}  // namespace nccl_diag::logged
