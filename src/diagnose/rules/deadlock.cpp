#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/rules/rules.h"
#include "util/vote.h"

namespace nccl_diag::rules {

void deadlock(const Incident& incident, Verdicts& verdicts) {
    if (!incident.cycle) return;
    constexpr std::size_t max_waits_shown = 8;
    const std::vector<Cycle::Link>& links = incident.cycle->links;
    RankIds all;
    for (const Cycle::Link& link : links) {
        all.insert(all.end(), link.ranks.begin(), link.ranks.end());
    }
    // Of two sides, the smaller has left the majority's path. In a longer cycle nobody stands out.
    std::vector<Cycle::Link> sides = links.size() == 2 ? links : std::vector<Cycle::Link>();
    const bool has_minority = !sides.empty() && minority_vote(sides, [](const Cycle::Link& side) {
                                                    return side.ranks.size();
                                                }).majority;
    const Cycle::Link* minority = has_minority ? &sides.back() : nullptr;
    Verdict& verdict = verdicts.emplace_back(verdict_on(
        Reason::wait_cycle, {.who = minority != nullptr ? minority->ranks : RankIds(), .others = all},
        incident.cycle->support));
    if (minority == nullptr) verdict.culprits = culprits_of(all);
    const RankId& first = (minority != nullptr ? minority->ranks : all).front();
    if (first.process)
        verdict.place = present_place(incident.job.process(static_cast<ProcRef>(*first.process)));

    Details waits;
    for (std::size_t i = 0; i < std::min(links.size(), max_waits_shown); ++i) {
        const RankIds& waiters = links[(i + links.size() - 1) % links.size()].ranks;
        waits.push_back(
            {Detail::waits_for, {.who = waiters, .others = links[i].ranks, .site = links[i].site}});
    }
    if (links.size() > max_waits_shown)
        waits.push_back(
            {Detail::more_waits, {.count = static_cast<std::int64_t>(links.size() - max_waits_shown)}});
    verdict.details.insert(verdict.details.begin(), waits.begin(), waits.end());
    if (std::ranges::all_of(links, [](const Cycle::Link& link) { return link.site.is_p2p(); }))
        verdict.next = {
            {links[0].site.called.code == CodeKind::pipeline ? Detail::match_schedules : Detail::group_p2p,
             {.place = links[0].site.called.place}}};
    if (std::ranges::all_of(links, [](const Cycle::Link& link) { return link.site.kind == SiteKind::init; }))
        verdict.next = {{Detail::match_unique_ids}};
    // The minority is awaited at its own link's site, and waits at the other's.
    if (minority == nullptr || !incident.live) return;
    const WaitSite& own = sides.front().site;
    if (!own.called.place.empty()) verdict.place = own.called.place;
    if (own.kind == SiteKind::host_call && own.call == "ncclCommDestroy")
        verdict.next = {{Detail::close_on_all, {.who = minority->ranks, .place = verdict.place}}};
    if (own.kind < SiteKind::gloo_call && minority->site.kind < SiteKind::gloo_call) return;
    const bool went_on = own.kind < SiteKind::gloo_call;
    verdict.next = {
        {went_on                                   ? Detail::skipped_call
         : own.called.code == CodeKind::checkpoint ? Detail::save_on_all
                                                   : Detail::extra_call,
         {.who = minority->ranks, .place = went_on ? minority->site.called.place : verdict.place}}};
}

}  // namespace nccl_diag::rules
