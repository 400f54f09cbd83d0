
#include <algorithm>
#include <map>

#include "diagnose/rules/rules.h"
#include "evidence/names.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/vote.h"

namespace nccl_diag::rules {
namespace {

using ProcsBy = std::map<int, ProcRefs>;

Verdict sizes_differ(const JobView& job, const ProcsBy& by_size, const CommMembers& group) {
    using RanksOfSize = std::pair<int, ProcRefs>;
    // Until the rest arrive a majority may yet turn, but the number of ranks launched will not. So a size
    // that fits that number wins until all are here, and after that only breaks a tie.
    const bool all_here = group.members.size() >= job.ranks().size();
    std::vector<RanksOfSize> sides(by_size.begin(), by_size.end());
    const Vote vote = minority_vote(sides, [&](const RanksOfSize& side) {
        const bool fits = side.first == std::ssize(job.ranks()) || side.first == std::ssize(group.members);
        return 2 * side.second.size() + (!fits ? 0 : all_here ? 1 : 2 * group.members.size());
    });
    ProcRefs odd;
    Strings odd_sizes;
    for (const auto& [size, ids] : vote.at_fault) {
        odd.insert(odd.end(), ids.begin(), ids.end());
        odd_sizes.push_back(std::to_string(size));
    }
    Verdict verdict = verdict_on(Reason::sizes_differ,
                                 {.who = job.ids_of(odd),
                                  .name = list_text(odd_sizes),
                                  .count = vote.majority ? sides.front().first : 0},
                                 {Certainty::proved});
    for (const auto& [size, ids] : by_size) {
        verdict.details.push_back({Detail::passed_size, {.who = job.ids_of(ids), .count = size}});
    }
    return verdict;
}

Verdict rank_claimed_twice(const JobView& job, const ProcsBy& by_rank, const CommMembers& group) {
    constexpr std::size_t max_claims_shown = 4;
    // Where the others claim their job-wide ranks, the one that does not is the odd one.
    const bool numbered_as_job = std::ranges::all_of(by_rank, [&](const auto& entry) {
        return entry.second.size() > 1 || job.at(entry.second.front()).rank == entry.first;
    });
    Details claims;
    ProcRefs odd;
    std::vector<int> claimed;
    for (const auto& [rank, ids] : by_rank) {
        if (ids.size() == 1) continue;
        claimed.push_back(rank);
        if (claims.size() < max_claims_shown)
            claims.push_back(
                {Detail::each_claim,
                 {.who = job.ids_of(ids), .count = rank, .total = group.members.front().comm->size}});
        const ProcRefs others =
            only(ids, [&](ProcRef id) { return !numbered_as_job || job.at(id).rank != claimed.back(); });
        const ProcRefs& blamed = others.size() + 1 == ids.size() ? others : ids;
        odd.insert(odd.end(), blamed.begin(), blamed.end());
    }
    return verdict_on(Reason::rank_claimed_twice, {.who = job.ids_of(odd), .numbers = claimed},
                      {Certainty::proved, claims});
}

}  // namespace

std::optional<Verdict> init_mismatch_in(const JobView& job, const CommMembers& group) {
    // With NCCL_COMM_ID, programs that run one after another share an id, so an init that worked takes no
    // part.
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
    verdict.details.push_back(
        {Detail::init_cannot_finish, {.site = {.comm = name_of(*attempt.members.front().comm)}}});
    const bool hung = std::ranges::any_of(attempt.members, [&](const CommMember& member) {
        return member.comm->state == CommunicatorState::initialising && !job.dead(member.proc);
    });
    verdict.stall_class = hung ? StallClass::forever : StallClass::none;
    verdict.stalled_for = hung ? job.since(last_entry) : 0;
    return verdict;
}

void init_mismatch(const Incident& incident, Verdicts& verdicts) {
    if (const auto& groups = incident.group_disagreement)
        verdicts.push_back(verdict_on(Reason::groups_differ, {.who = groups->odd}, groups->support));
    const JobView& job = incident.job;
    // The live front end asks init_mismatch_in() at every turn, without waiting for a stall.
    std::optional<Verdict> verdict;
    for (const CommMembers& group : job.comms()) {
        if (verdict || incident.live || incident.procs.empty()) break;
        verdict = init_mismatch_in(job, group);
    }
    const Events refusals = incident.events.of({FaultKind::init_refused});
    if (verdict) {
        verdict->stall_class = StallClass::none;
        verdict->stalled_for = 0;
        if (const auto odd = incident.find_rank(
                verdict->culprits.empty() ? -1 : verdict->culprits.front().rank.value_or(-1)))
            cite(verdict->details, job.key_lines(*odd).progress, job.id_of(*odd));
    } else if (!refusals.empty()) {
        // The warning comes from the rank that hosts the rendezvous, whoever is at fault.
        verdict =
            verdict_on(refusals.front()->reason.value_or(Reason::sizes_differ), {}, {Certainty::proved});
    }
    if (verdict) {
        cite(verdict->details, refusals, 1);
        verdicts.push_back(std::move(*verdict));
    }

    const Events counts = incident.events.of({FaultKind::clients_missing});
    if (counts.empty() || counts.front()->code <= counts.front()->total) return;
    verdicts.push_back(verdict_on(Reason::too_many_clients,
                                  {.count = counts.front()->code, .total = counts.front()->total}));
    cite(verdicts.back().details, counts, 1);
}

}  // namespace nccl_diag::rules
