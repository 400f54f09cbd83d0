#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnose/causes.h"
#include "evidence/wording.h"

namespace nccl_diag {
namespace {

using SeatsBy = std::map<int, SeatIds>;

Verdict sizes_differ(const Scene& scene, const SeatsBy& by_size, const Group& group) {
    // Until the rest arrive a majority may yet turn, but the number of ranks launched will not.
    const bool all_here = group.members.size() >= scene.ranks().size();
    const auto support = [&](const SeatsBy::value_type& entry) {
        const bool fits =
            entry.first == std::ssize(scene.ranks()) || entry.first == std::ssize(group.members);
        return all_here ? std::pair(entry.second.size(), std::size_t{fits})
                        : std::pair(std::size_t{fits}, entry.second.size());
    };
    const auto best = std::ranges::max_element(by_size, {}, support);
    const bool tie = std::ranges::count(by_size, support(*best), support) > 1;

    Verdict verdict;
    SeatIds odd;
    std::vector<std::string> odd_sizes;
    for (const auto& [size, ids] : by_size) {
        verdict.details.push_back(fmt::format("{} passed size {}", scene.short_name(ids), size));
        if (size == best->first && !tie) continue;
        odd.insert(odd.end(), ids.begin(), ids.end());
        odd_sizes.push_back(std::to_string(size));
    }
    verdict.culprits = scene.culprits(odd);
    verdict.summary = tie ? fmt::format("ranks disagree on the communicator's size: {}", list_text(odd_sizes))
                          : fmt::format("{} passed size {} to NCCL init, where the others passed {}",
                                        scene.name(odd), list_text(odd_sizes), best->first);
    verdict.next = {"Take the world size from one source on every rank, such as WORLD_SIZE or SLURM_NTASKS."};
    return verdict;
}

Verdict rank_claimed_twice(const Scene& scene, const SeatsBy& by_rank, const Group& group) {
    // Where the others claim their job-wide ranks, the one that does not is the odd one.
    const bool numbered_as_job = std::ranges::all_of(by_rank, [&](const auto& entry) {
        return entry.second.size() > 1 || scene.seat(entry.second.front()).rank == entry.first;
    });
    Verdict verdict;
    SeatIds odd;
    std::vector<int> claimed;
    for (const auto& entry : by_rank) {
        const auto& [rank, ids] = entry;
        if (ids.size() == 1) continue;
        claimed.push_back(rank);
        if (verdict.details.size() < 4) {
            verdict.details.push_back(fmt::format("{} each claim rank {} of {}", scene.name(ids), rank,
                                                  group.members.front().view->size));
        }
        const auto entitled = [&](SeatId id) {
            return numbered_as_job && scene.seat(id).rank == entry.first;
        };
        const bool one_entitled = std::ranges::count_if(ids, entitled) == 1;
        std::ranges::copy_if(ids, std::back_inserter(odd),
                             [&](SeatId id) { return !one_entitled || !entitled(id); });
    }
    verdict.culprits = scene.culprits(odd);
    verdict.summary = fmt::format("{} entered NCCL init as rank {}, which is claimed more than once",
                                  scene.name(odd), ranges_text(claimed));
    verdict.next = {
        "Pass NCCL the job-wide rank (RANK or SLURM_PROCID), not a local rank or a node's number."};
    return verdict;
}

}  // namespace

std::optional<Verdict> init_mismatch(const Scene& scene, const Group& group) {
    // With NCCL_COMM_ID, programs that run one after another share an id, so an init that worked is no party.
    Group attempt;
    std::ranges::copy_if(group.members, std::back_inserter(attempt.members), [&](const Member& member) {
        const bool over = scene.seat(member.seat).role == Role::retired && scene.dead(member.seat) &&
                          scene.process(member.seat).exit->at < scene.recovered_at();
        return member.view->child_number == 0 && member.view->origin != Origin::grow &&
               member.view->rank >= 0 && !is_sound(*member.view) && !over && member.view->calls.count == 0;
    });
    if (attempt.members.size() < 2) return std::nullopt;

    SeatsBy by_size;
    SeatsBy by_rank;
    Moment last_entry;
    for (const auto& [seat, view] : attempt.members) {
        by_size[view->size].push_back(seat);
        by_rank[view->rank].push_back(seat);
        last_entry = std::max(last_entry, view->entered_at);
    }
    const bool distinct = by_rank.size() == attempt.members.size();
    if ((by_size.size() == 1 && distinct) || last_entry < scene.recovered_at()) return std::nullopt;
    const bool relaunched = std::ranges::any_of(attempt.members, [&](const Member& member) {
        return scene.dead(member.seat) && scene.seat(member.seat).role == Role::retired &&
               scene.process(member.seat).exit->at < last_entry;
    });
    if (relaunched) return std::nullopt;

    Verdict verdict = by_size.size() > 1 ? sizes_differ(scene, by_size, attempt)
                                         : rank_claimed_twice(scene, by_rank, attempt);
    verdict.cause = Cause::init_mismatch;
    verdict.details.push_back(
        fmt::format("{} can never finish its init", communicator_text(*attempt.members.front().view)));
    const bool hung = std::ranges::any_of(attempt.members, [&](const Member& member) {
        return member.view->state == CommunicatorState::initialising && !scene.dead(member.seat);
    });
    verdict.hold = hung ? Hold::forever : Hold::none;
    verdict.stalled_for = hung ? scene.since(last_entry) : 0;
    return verdict;
}

}  // namespace nccl_diag
