#include <algorithm>
#include <map>
#include <set>

#include "diagnose/logged/observations.h"

namespace nccl_diag {
namespace {

/// An edge of the wait graph: some ranks of a group wait for others, which have not issued their half.
struct GroupWait {
    std::vector<int> waiters;  ///< Job-wide ranks.
    std::vector<int> awaited;  ///< The same, with `unknown_rank` for those whose job-wide rank is not known.
    const CollectiveProgress* first_waiter = nullptr;
    GroupProgress behind;
};

/// It is never a waiter, so whoever it stands for is a root.
constexpr int unknown_rank = -1;

GroupWait wait_in(const LogIndex& log, const GroupProgress& group) {
    GroupWait wait;
    std::map<int, std::uint64_t> issued;  // A rank may have reported twice.
    std::set<int> awaited_peers;
    const auto order = [](const CollectiveProgress* one) {
        return std::pair(one->pending != SiteKind::collective, one->waits_in - 1);
    };
    for (const CollectiveProgress* progress : group) {
        issued[progress->rank] = std::max(issued[progress->rank], progress->issued);
        if (!is_waiting(*progress)) continue;
        if (const auto rank = member_of(log, *progress).rank) wait.waiters.push_back(*rank);
        awaited_peers.insert(progress->p2p_peer);
        if (wait.first_waiter == nullptr || order(progress) < order(wait.first_waiter))
            wait.first_waiter = progress;
    }
    wait.behind = only(group, [&](const CollectiveProgress* progress) {
        if (wait.first_waiter == nullptr || !progress->idle) return false;
        return wait.first_waiter->pending == SiteKind::collective
                   ? issued[progress->rank] < wait.first_waiter->waits_in
                   : progress->rank >= 0 && awaited_peers.contains(progress->rank);
    });
    sort_unique(wait.waiters);
    for (const CollectiveProgress* progress : wait.behind) {
        const int rank = member_of(log, *progress).rank.value_or(unknown_rank);
        if (!std::ranges::binary_search(wait.waiters, rank)) wait.awaited.push_back(rank);
    }
    sort_unique(wait.awaited);
    return wait;
}

/// Makes the wait graph of all groups, and follows it to its roots or around its cycle.
void observe_waits(LogIndex& log) {
    // A rank that waits in a group which we cannot place is no root either.
    std::vector<GroupWait> waits(1);
    for (const CollectiveProgress& progress : log.progress_reports) {
        if (const auto rank = member_of(log, progress).rank; rank && is_waiting(progress))
            waits.front().waiters.push_back(*rank);
    }
    sort_unique(waits.front().waiters);
    const std::vector<GroupProgress> groups = groups_of(log);
    log.absence = missing_completions(log, groups);
    for (const GroupProgress& group : groups) {
        if (GroupWait wait = wait_in(log, group); !wait.awaited.empty()) waits.push_back(std::move(wait));
    }

    const std::vector<int> roots = ends_of(waits).roots;
    std::set<int> named;
    for (const RankId& id : log.absence ? log.absence->awaited : RankIds()) {
        named.insert(id.rank.value_or(unknown_rank));
    }
    // A collective says more than a receive, whose peer a dump gives only for one of a batch.
    std::ranges::stable_partition(waits, [](const GroupWait& wait) {
        return wait.first_waiter == nullptr || wait.first_waiter->pending == SiteKind::collective;
    });
    for (const GroupWait& wait : waits) {
        const auto is_new_root = [&](const CollectiveProgress* progress) {
            const int rank = member_of(log, *progress).rank.value_or(unknown_rank);
            return std::ranges::binary_search(roots, rank) &&
                   (rank == unknown_rank ? !log.absence : !named.contains(rank));
        };
        const GroupProgress behind = only(wait.behind, is_new_root);
        if (behind.empty()) continue;
        Details& details = add_site(log.absence, site_of(*wait.first_waiter));
        if (details.size() < max_details_of_sites) {
            cite(details, behind.front()->quote, member_of(log, *behind.front()));
            cite(details, wait.first_waiter->quote, wait.first_waiter->origin);
        }
        for (const CollectiveProgress* progress : behind) {
            named.insert(
                log.absence->awaited.emplace_back(member_of(log, *progress)).rank.value_or(unknown_rank));
        }
    }
    if (!log.absence) log.absence = without_dumps(log, groups);
    if (log.absence) return;

    constexpr std::size_t max_waits_cited = 4;
    const std::vector<const GroupWait*> cycle = CycleSearch(waits).cycle();
    if (!cycle.empty()) log.cycle.emplace();
    for (std::size_t i = 0; i < cycle.size(); ++i) {
        const CollectiveProgress& waiter = *cycle[i]->first_waiter;
        Cycle::Link& link = log.cycle->links.emplace_back(Cycle::Link{.site = site_of(waiter)});
        for (const int rank : CycleSearch<GroupWait>::link_after(cycle, i)) {
            link.ranks.push_back(log.id_of_rank(rank));
        }
        if (i < max_waits_cited) cite(log.cycle->support.details, waiter.quote, waiter.origin);
    }
}

/// NCCL's log shows only what was issued. A job that runs has no large majority at one count for long.
std::optional<Absence> behind_by_calls(const LogIndex& log) {
    if (!log.events.has({FaultKind::cancelled, FaultKind::timed_out}) || log.lines_missing)
        return std::nullopt;
    std::set<std::optional<int>> ahead;
    GroupProgress behind;
    const CollectiveProgress* leader = nullptr;
    for (const GroupProgress& group : groups_of(log)) {
        const auto only_counted = [](const CollectiveProgress* progress) {
            return !progress->idle && !is_waiting(*progress);
        };
        if (!std::ranges::all_of(group, only_counted) || std::ssize(group) != group.front()->size) continue;
        const auto [last, front] = std::ranges::minmax(group, {}, &CollectiveProgress::issued);
        if (last->issued == front->issued) continue;
        const std::uint64_t fewest = last->issued;
        const auto leading = std::ranges::count(group, front->issued, &CollectiveProgress::issued);
        for (const CollectiveProgress* progress : group) {
            if (progress->issued != fewest) ahead.insert(progress->origin.process);
            if (progress->issued == fewest && 2 * leading >= std::ssize(group)) behind.push_back(progress);
        }
        if (leader == nullptr && !behind.empty()) leader = front;
    }
    behind = only(behind, [&](const CollectiveProgress* progress) {
        return !ahead.contains(progress->origin.process);
    });
    if (behind.empty()) return std::nullopt;
    const CollectiveProgress& first = *behind.front();
    Absence absence{.awaited = origins_of(behind),
                    .site = site_of({.group = first.group, .waits_in = first.issued + 1}),
                    .support = {Certainty::possible}};
    // A rank that froze inside its last collective may hold a peer in there, whose log then looks the same.
    if (behind.size() > 1 && first.issued != 0) {
        absence.awaited = hosts_of(absence.awaited);
        if (culprits_of(absence.awaited).size() > 1) absence.awaited.clear();
    }
    if (first.issued != 0) cite(absence.support.details, first.quote, first.origin);
    cite(absence.support.details, leader->quote, leader->origin);
    return absence;
}

std::optional<Absence> behind_by_ras(const LogIndex& log) {
    if (const Events silent = log.events.of({FaultKind::ras_silent}); !silent.empty()) {
        Absence absence{.awaited = origins_of(silent), .doing = Doing::ignores_ras, .is_out_of_action = true};
        cite(absence.support.details, silent);
        return absence;
    }
    const Events events = log.events.of({FaultKind::ras_behind});
    if (events.empty()) return std::nullopt;
    const FaultEvent& last = *std::ranges::min(events, {}, &FaultEvent::code);
    Absence absence{.site = {.kind = SiteKind::collective,
                             .number = static_cast<std::uint64_t>(last.code) + 1,
                             .call = last.device.empty() ? "operation" : last.device},
                    .is_snapshot = true};
    // Ranks that lag in several communicators may only be waiting for each other.
    if (std::ranges::all_of(events, [&](const FaultEvent* event) {
            return event->total == last.total || event->origin == last.origin;
        }))
        absence.awaited =
            origins_of(only(events, [&](const FaultEvent* event) { return event->code == last.code; }));
    cite(absence.support.details, events);
    return absence;
}

/// PyTorch has itself named the ranks that did not come.
std::optional<Absence> behind_by_check(const LogIndex& log) {
    const Events events = log.events.of({FaultKind::ranks_absent});
    if (events.empty()) return std::nullopt;
    Absence absence{.site = {.kind = SiteKind::barrier}};
    // A barrier is monitored by its group's first rank, which counts the others within that group.
    const bool in_subgroup = events.front()->origin.rank.value_or(0) != 0;
    for (const int rank : events.front()->ranks) {
        if (!in_subgroup) absence.awaited.push_back(log.id_of_rank(rank));
    }
    cite(absence.support.details, events, 1);
    return absence;
}

}  // namespace

void observe_lag(LogIndex& log) {
    observe_waits(log);
    for (const auto find : {behind_by_check, behind_by_ras, behind_by_calls}) {
        if (!log.absence && !log.cycle) log.absence = find(log);
    }
}

std::optional<OpenWait> open_wait_in(const LogIndex& log) {
    GroupProgress waiters;
    for (const CollectiveProgress& progress : log.progress_reports) {
        if (is_waiting(progress)) waiters.push_back(&progress);
    }
    // An operation that an error has ended did not stall.
    const bool timed_out = log.events.has({FaultKind::timed_out, FaultKind::watchdog_stuck});
    if (waiters.empty() || (!timed_out && log.events.has({FaultKind::peer_closed, FaultKind::nccl_failed})))
        return std::nullopt;

    // A timeout of nccl2's does not say which operation it was, so a dump says more. Without a number, ranks
    // may have timed out in different operations, at any point of the job.
    const auto is_numbered = [](const CollectiveProgress* one) {
        return one->waits_in != 0 || one->pending != SiteKind::collective;
    };
    waiters = preferring(waiters, is_numbered);
    const CollectiveProgress& first =
        *preferring(waiters, std::mem_fn(&CollectiveProgress::timed_out)).front();
    std::set<int> inside;
    for (const CollectiveProgress* progress : waiters) {
        if (progress->group == first.group && progress->waits_in == first.waits_in)
            inside.insert(progress->rank);
    }
    OpenWait wait{
        .site = first.from_dump ? site_of(first) : WaitSite{.kind = first.pending, .number = first.waits_in},
        .procs = log.procs,
        .inside = std::ssize(inside),
        .total = first.size != 0       ? first.size
                 : first.group.empty() ? log.world_size
                                       : 0};
    wait.all_inside = is_numbered(&first) && wait.total > 1 && wait.inside >= wait.total;
    wait.support.certainty = wait.all_inside ? Certainty::likely : Certainty::possible;
    cite_timeouts(wait.support.details, log.events);
    if (!timed_out) cite(wait.support.details, first.quote, first.origin);
    // PyTorch makes its communicator in the first collective, so all that finished init have entered that.
    const auto is_through = [&](ProcRef id) { return log.job.process(id).log.stage == InitStage::complete; };
    wait.may_be_p2p = wait.all_inside ? first.waits_in <= first_collectives
                                      : is_numbered(&first) && first.waits_in <= 1 &&
                                            std::ranges::all_of(log.procs, is_through);
    return wait;
}

}  // namespace nccl_diag
