#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/waits.h"
#include "diagnose/rules/rules.h"
#include "evidence/names.h"
#include "util/vote.h"

namespace nccl_diag::rules {
namespace {

Verdict by_vote(const Incident& incident, Disagreement disagreement) {
    constexpr std::size_t max_sides_shown = 6;
    using Side = Disagreement::Side;
    const WaitSite& site = disagreement.site;
    const Vote vote = minority_vote(
        disagreement.sides, [](const Side& side) { return side.ranks.size(); }, disagreement.yet_to_vote);
    RankIds odd;
    for (const Side& side : vote.at_fault) {
        odd.insert(odd.end(), side.ranks.begin(), side.ranks.end());
    }
    Verdict verdict =
        verdict_on(Reason::operations_differ, {.who = vote.majority ? odd : RankIds(), .site = site},
                   disagreement.support);
    verdict.culprits = culprits_of(odd);
    if (incident.live) verdict.details.push_back({Detail::first_difference, {.site = site}});
    // Where only a range is known to hold the difference, each side's operation is the last of that range.
    const auto shown_number = static_cast<std::int64_t>(site.first == site.number ? 0 : site.number);
    for (const Side& side :
         std::span(disagreement.sides).first(std::min(disagreement.sides.size(), max_sides_shown))) {
        verdict.details.push_back(
            {Detail::issued,
             {.who = side.ranks, .site = {.operation = side.operation}, .count = shown_number}});
        cite(verdict.details, side.quote, side.ranks.front());
    }
    if (!incident.live) verdict.next = {{Detail::usual_advice}, {Detail::check_collectives}};
    return verdict;
}

/// Each of PyTorch's checks compares two ranks. One that is in all of several pairs is the odd one.
RankIds odd_in_checks(const Incident& incident, const Events& events) {
    std::set<std::vector<int>> pairs;
    for (const FaultEvent* event : events) {
        const bool in_subgroup =
            event->origin.rank && std::ranges::count(event->ranks, *event->origin.rank) == 0;
        if (in_subgroup && !event->ranks.empty()) return {};
        if (!event->ranks.empty()) pairs.insert(event->ranks);
    }
    std::map<int, std::size_t> pairs_with;
    for (const auto& pair : pairs) {
        for (const int rank : pair) {
            ++pairs_with[rank];
        }
    }
    const bool decided = pairs.size() > 1 || incident.world_size == 2;
    RankIds odd;
    for (const auto& [rank, count] : pairs_with) {
        if (decided && count == pairs.size()) odd.push_back(incident.id_of_rank(rank));
    }
    return odd;
}

/// NCCL or a framework has itself found that ranks differ.
void add_failed_checks(const Incident& incident, Verdicts& verdicts) {
    const Onset timeouts = incident.events.onset({FaultKind::timed_out});
    const Events checks = only(
        incident.events.of({FaultKind::operations_differ}),
        [&](const FaultEvent* event) { return !event->inconclusive || timeouts.precedes(*event) != true; });
    if (checks.empty()) return;
    const RankIds odd = odd_in_checks(incident, checks);
    const bool by_nccl = checks.front()->from_nccl;
    Verdict& verdict = verdicts.emplace_back(verdict_on(Reason::operations_differ,
                                                        {.who = odd.size() == 1 ? odd : RankIds()},
                                                        {by_nccl ? Certainty::likely : Certainty::proved}));
    if (odd.size() == 1) verdict.subject.site.kind = SiteKind::collective;
    verdict.culprits = culprits_of(odd);
    verdict.next = {{Detail::usual_advice}, {Detail::check_collectives}};
    if (by_nccl) verdict.next.push_back({Detail::compare_algorithms});
    cite(verdict.details, checks);
}

const Track& issued_in(const Communicator& comm) {
    return comm.profiled && comm.launches.count > comm.calls.count ? comm.launches : comm.calls;
}

/// If most of a communicator's ranks finished where one has, the fault is with the few that went on.
void add_extra_collective(const JobView& job, const Communicator& finished, Verdicts& verdicts) {
    const std::uint64_t count = issued_in(finished).count;
    ProcRefs done;
    ProcRefs ahead;
    WaitSite extra{.comm = name_of(finished)};
    for (const CommMember& member : job.members_of(finished.id).members) {
        const Track& track = issued_in(*member.comm);
        if (track.count == count && has_finished(job, member)) done.push_back(member.proc);
        if (track.count <= count) continue;
        ahead.push_back(member.proc);
        if (!extra.operation) extra.operation = collective_site(track, count + 1).operation;
    }
    if (ahead.empty() || finished.size < 2 || 2 * std::ssize(done) <= finished.size) return;
    const auto issued = static_cast<std::int64_t>(count);
    verdicts.push_back(verdict_on(
        Reason::extra_collective, {.who = job.ids_of(ahead)},
        {.details = {
             {Detail::finished_after, {.who = job.ids_of(done), .site = extra, .count = issued}},
             {Detail::issued_extra, {.who = job.ids_of(ahead), .site = extra, .count = issued + 1}}}}));
}

}  // namespace

void collective_mismatch(const Incident& incident, Verdicts& verdicts) {
    if (incident.disagreement) {
        verdicts.push_back(by_vote(incident, *incident.disagreement));
    } else {
        add_failed_checks(incident, verdicts);
    }
    if (!incident.finished) return;
    for (const Communicator& comm : incident.job.process(*incident.finished).communicators) {
        if (comm.id != 0 && has_finished(incident.job, {*incident.finished, &comm}) &&
            !incident.job.members_of(comm.id).mixes_exchanges)
            add_extra_collective(incident.job, comm, verdicts);
    }
}

}  // namespace nccl_diag::rules
