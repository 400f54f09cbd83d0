#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/waits.h"
#include "diagnose/rules/rules.h"
#include "diagnose/waits/digests.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"
#include "util/vote.h"

namespace nccl_diag::rules {
namespace {

using Side = Disagreement::Side;

/// What to do about a rank that called from `odd` while the others called from `usual`.
Details advice_on_calls(const Disagreement& disagreement, const Side& odd, const Side& usual) {
    const auto advice = [&](Detail::Kind kind, const std::string& place) {
        return Details{{kind, {.who = odd.ranks, .value = usual.called.place, .place = place}}};
    };
    const auto& divergence = disagreement.divergence;
    if (odd.called.path.empty() || usual.called.path.empty()) return {};
    if (odd.is_routine && usual.is_routine && usual.called.code == CodeKind::fsdp &&
        odd.called.code == CodeKind::fsdp)
        return advice(Detail::call_every_unit, divergence ? divergence->majority.place : usual.called.place);
    if (odd.called.path == usual.called.path) return {};
    if (odd.called.code == CodeKind::checkpoint) return advice(Detail::save_on_all, odd.called.place);
    if (odd.called.code == CodeKind::logged_metric) return advice(Detail::log_on_all, odd.called.place);
    if (odd.called.code == CodeKind::metric) return advice(Detail::compute_on_all, odd.called.place);
    if (odd.is_routine && is_ddp_reduction({.operation = usual.operation, .called = usual.called}))
        return advice(Detail::find_unused_parameters, "");
    if (odd.is_routine == usual.is_routine) return {};
    if (odd.is_routine) return advice(Detail::one_batch_too_many, odd.called.place);
    return advice(odd.resumes_routine ? Detail::extra_call : Detail::call_on_all, odd.called.place);
}

void describe_sides(const Incident& incident, const Disagreement& disagreement, Details& details) {
    constexpr std::size_t max_sides_shown = 6;
    const WaitSite& site = disagreement.site;
    // Where only a range is known to hold the difference, each side's operation is the last of that range.
    const auto number = static_cast<std::int64_t>(site.number);
    const std::span shown =
        std::span(disagreement.sides).first(std::min(disagreement.sides.size(), max_sides_shown));
    const bool has_places =
        std::ranges::any_of(shown, [](const Side& side) { return !side.called.path.empty(); });
    for (const Side& side : shown) {
        details.push_back({has_places ? Detail::called : Detail::issued,
                           {.who = side.ranks,
                            .site = {.operation = side.operation, .called = side.called},
                            .count = site.first == site.number ? 0 : number}});
        cite(details, side.quote, side.ranks.front());
    }
    if (incident.live || has_places)
        details.push_back({site.is_p2p() ? Detail::first_p2p_difference : Detail::first_difference,
                           {.site = site, .count = number}});
}

Verdict by_vote(const Incident& incident, Disagreement disagreement) {
    std::vector<Side>& sides = disagreement.sides;
    const Vote vote = minority_vote(
        sides, [](const Side& side) { return side.ranks.size(); }, disagreement.yet_to_vote);
    RankIds odd = disagreement.odd;
    const bool is_clear = vote.majority || !odd.empty();
    for (const Side& side : disagreement.odd.empty() ? vote.at_fault : std::span<Side>()) {
        odd.insert(odd.end(), side.ranks.begin(), side.ranks.end());
    }
    // The culprits' side is shown first.
    const auto is_odd = [&](const Side& side) {
        return is_clear && std::ranges::count(side.ranks, odd.front()) != 0;
    };
    std::ranges::stable_partition(sides, is_odd);
    const bool lines_differ = !sides[0].called.path.empty() && !sides[1].called.path.empty() &&
                              sides[0].called.path != sides[1].called.path;
    const Reason reason = disagreement.site.is_p2p() ? Reason::p2p_sizes_differ
                          : lines_differ             ? Reason::called_another
                                                     : Reason::operations_differ;
    Verdict verdict = verdict_on(reason, {.who = is_clear ? odd : RankIds(), .site = disagreement.site},
                                 disagreement.support);
    verdict.culprits = culprits_of(odd);
    describe_sides(incident, disagreement, verdict.details);
    if (!incident.live) verdict.next = {{Detail::usual_advice}, {Detail::check_collectives}};
    if (!is_clear) return verdict;
    verdict.place = sides[0].called.place;
    if (!incident.live || disagreement.site.is_p2p()) return verdict;
    if (const auto& divergence = vote.majority ? disagreement.divergence : std::nullopt)
        verdict.details.push_back({Detail::diverged,
                                   {.who = sides[0].ranks,
                                    .others = sides[1].ranks,
                                    .site = {.called = divergence->minority},
                                    .value = divergence->majority.path,
                                    .count = static_cast<std::int64_t>(divergence->number)}});
    verdict.next = advice_on_calls(disagreement, sides[0], sides[1]);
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
        if (extra.operation) continue;
        extra.operation = collective_site(track, count + 1).operation;
        extra.called = call_place(call_site(job.process(member.proc), site_at(track, count + 1)));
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
