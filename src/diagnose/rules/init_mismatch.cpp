#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnose/causes.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

using ProcsBy = std::map<int, ProcRefs>;

Verdict sizes_differ(const JobView& job, const ProcsBy& by_size, const CommMembers& group) {
    // Until the rest arrive a majority may yet turn, but the number of ranks launched will not.
    const bool all_here = group.members.size() >= job.ranks().size();
    const auto support = [&](const ProcsBy::value_type& entry) {
        const bool fits = entry.first == std::ssize(job.ranks()) || entry.first == std::ssize(group.members);
        return all_here ? std::pair(entry.second.size(), std::size_t{fits})
                        : std::pair(std::size_t{fits}, entry.second.size());
    };
    const auto best = std::ranges::max_element(by_size, {}, support);
    const bool tie = std::ranges::count(by_size, support(*best), support) > 1;

    Verdict verdict;
    ProcRefs odd;
    std::vector<std::string> odd_sizes;
    for (const auto& [size, ids] : by_size) {
        verdict.details.push_back(fmt::format("{} passed size {}", job.short_name(ids), size));
        if (size == best->first && !tie) continue;
        odd.insert(odd.end(), ids.begin(), ids.end());
        odd_sizes.push_back(std::to_string(size));
    }
    verdict.culprits = job.culprits(odd);
    verdict.summary = tie ? fmt::format("ranks disagree on the communicator's size: {}", list_text(odd_sizes))
                          : fmt::format("{} passed size {} to NCCL init, where the others passed {}",
                                        job.name(odd), list_text(odd_sizes), best->first);
    verdict.next = {"Take the world size from one source on every rank, such as WORLD_SIZE or SLURM_NTASKS."};
    return verdict;
}

Verdict rank_claimed_twice(const JobView& job, const ProcsBy& by_rank, const CommMembers& group) {
    // Where the others claim their job-wide ranks, the one that does not is the odd one.
    const bool numbered_as_job = std::ranges::all_of(by_rank, [&](const auto& entry) {
        return entry.second.size() > 1 || job.at(entry.second.front()).rank == entry.first;
    });
    Verdict verdict;
    ProcRefs odd;
    std::vector<int> claimed;
    for (const auto& entry : by_rank) {
        const auto& [rank, ids] = entry;
        if (ids.size() == 1) continue;
        claimed.push_back(rank);
        if (verdict.details.size() < 4) {
            verdict.details.push_back(fmt::format("{} each claim rank {} of {}", job.name(ids), rank,
                                                  group.members.front().comm->size));
        }
        const auto entitled = [&](ProcRef id) { return numbered_as_job && job.at(id).rank == entry.first; };
        const bool one_entitled = std::ranges::count_if(ids, entitled) == 1;
        std::ranges::copy_if(ids, std::back_inserter(odd),
                             [&](ProcRef id) { return !one_entitled || !entitled(id); });
    }
    verdict.culprits = job.culprits(odd);
    verdict.summary = fmt::format("{} entered NCCL init as rank {}, which is claimed more than once",
                                  job.name(odd), ranges_text(claimed));
    verdict.next = {
        "Pass NCCL the job-wide rank (RANK or SLURM_PROCID), not a local rank or a node's number."};
    return verdict;
}

}  // namespace

std::optional<Verdict> init_mismatch(const JobView& job, const CommMembers& group) {
    // With NCCL_COMM_ID, programs that run one after another share an id, so an init that worked is no party.
    CommMembers attempt;
    std::ranges::copy_if(group.members, std::back_inserter(attempt.members), [&](const CommMember& member) {
        const bool over = job.at(member.proc).role == Role::retired && job.dead(member.proc) &&
                          job.process(member.proc).exit->at < job.recovered_at();
        return member.comm->child_number == 0 && member.comm->origin != Origin::grow &&
               member.comm->rank >= 0 && !is_sound(*member.comm) && !over && member.comm->calls.count == 0;
    });
    if (attempt.members.size() < 2) return std::nullopt;

    ProcsBy by_size;
    ProcsBy by_rank;
    Moment last_entry;
    for (const auto& [proc, comm] : attempt.members) {
        by_size[comm->size].push_back(proc);
        by_rank[comm->rank].push_back(proc);
        last_entry = std::max(last_entry, comm->entered_at);
    }
    const bool distinct = by_rank.size() == attempt.members.size();
    if ((by_size.size() == 1 && distinct) || last_entry < job.recovered_at()) return std::nullopt;
    const bool relaunched = std::ranges::any_of(attempt.members, [&](const CommMember& member) {
        return job.dead(member.proc) && job.at(member.proc).role == Role::retired &&
               job.process(member.proc).exit->at < last_entry;
    });
    if (relaunched) return std::nullopt;

    Verdict verdict =
        by_size.size() > 1 ? sizes_differ(job, by_size, attempt) : rank_claimed_twice(job, by_rank, attempt);
    verdict.cause = Cause::init_mismatch;
    verdict.details.push_back(
        fmt::format("{} can never finish its init", communicator_text(*attempt.members.front().comm)));
    const bool hung = std::ranges::any_of(attempt.members, [&](const CommMember& member) {
        return member.comm->state == CommunicatorState::initialising && !job.dead(member.proc);
    });
    verdict.stall_class = hung ? StallClass::forever : StallClass::none;
    verdict.stalled_for = hung ? job.since(last_entry) : 0;
    return verdict;
}

}  // namespace nccl_diag
