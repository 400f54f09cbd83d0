#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/logged/rules.h"
#include "stacks/places.h"

namespace nccl_diag::logged {
namespace {

constexpr const char* find_what_holds_it =
    "Find what holds it up: a branch, a loop count or an input that differs between ranks, or work that "
    "outlasts the timeout.";

/// Some ranks of a group wait for others, which have not issued their half.
struct Lag {
    const CollectiveProgress* waiter = nullptr;
    GroupProgress behind;
    std::set<int> waiters;  ///< Job-wide ranks.
};

std::string awaited_text(const CollectiveProgress& waiter) {
    const std::string what = !waiter.p2p.empty()    ? "the other half of " + waiter.p2p
                             : waiter.waits_in == 0 ? "a collective"
                                                    : fmt::format("collective {}", waiter.waits_in);
    return what + (waiter.group.empty() ? "" : " of " + waiter.group);
}

Lag lag_in(const LogIndex& hearing, const GroupProgress& group) {
    Lag lag;
    std::map<int, std::uint64_t> issued;  // A rank may have told of itself twice.
    std::set<int> awaited_peers;
    for (const CollectiveProgress* progress : group) {
        issued[progress->rank] = std::max(issued[progress->rank], progress->issued);
        if (!is_waiting(*progress)) continue;
        if (const auto rank = member_of(hearing, *progress).rank) lag.waiters.insert(*rank);
        awaited_peers.insert(progress->p2p_peer);
        const auto order = [](const CollectiveProgress* one) {
            return std::pair(!one->p2p.empty(), one->waits_in - 1);
        };
        if (lag.waiter == nullptr || order(progress) < order(lag.waiter)) lag.waiter = progress;
    }
    if (lag.waiter == nullptr) return lag;
    lag.behind = only(group, [&](const CollectiveProgress* progress) {
        if (!progress->idle) return false;
        return lag.waiter->p2p.empty() ? issued[progress->rank] < lag.waiter->waits_in
                                       : progress->rank >= 0 && awaited_peers.contains(progress->rank);
    });
    return lag;
}

Verdict behind_verdict(const LineOrigins& origins, std::string_view what) {
    return {.cause = Cause::rank_behind,
            .certainty = Certainty::likely,
            .summary = fmt::format("{} never entered {}", name_of(origins), what),
            .culprits = culprits_of(origins),
            .next = {find_what_holds_it}};
}

/// Everyone who is awaited waits in turn, for someone else who is.
Ruling cycle_of(const LogIndex& hearing, const std::vector<Lag>& lags) {
    std::set<int> held;
    for (const Lag& lag : lags) {
        held.insert(lag.waiters.begin(), lag.waiters.end());
    }
    Verdict verdict{.cause = Cause::deadlock,
                    .certainty = Certainty::likely,
                    .summary = "ranks wait for each other in different groups",
                    .next = {"Make every rank use its process groups in the same order."}};
    std::vector<LineOrigins> sides;
    for (const Lag& lag : lags) {
        LineOrigins& side = sides.emplace_back();
        for (const CollectiveProgress* progress : lag.behind) {
            side.push_back(member_of(hearing, *progress));
            if (!held.contains(side.back().rank.value_or(-1))) return std::nullopt;
        }
        if (sides.size() > 4) continue;
        verdict.details.push_back(
            fmt::format("{} has not issued {}", name_of(side), awaited_text(*lag.waiter)));
        cite(verdict, lag.waiter->quote, lag.waiter->origin);
    }
    if (sides.size() < 2) return std::nullopt;
    if (sides.size() == 2 && sides[0].size() != sides[1].size())
        sides = {*std::ranges::min_element(sides, {}, &LineOrigins::size)};
    LineOrigins all;
    for (const LineOrigins& side : sides) {
        all.insert(all.end(), side.begin(), side.end());
    }
    verdict.culprits = culprits_of(all);
    return verdict;
}

Ruling behind_by_standings(const LogIndex& hearing) {
    std::set<int> waiting;
    for (const CollectiveProgress& progress : hearing.progress_reports()) {
        if (const auto rank = member_of(hearing, progress).rank; rank && is_waiting(progress))
            waiting.insert(*rank);
    }
    std::vector<Lag> lags;
    for (const GroupProgress& group : groups_of(hearing)) {
        if (Lag lag = lag_in(hearing, group); !lag.behind.empty()) lags.push_back(std::move(lag));
    }
    LineOrigins roots;
    const Lag* lead = nullptr;
    const CollectiveProgress* first = nullptr;
    for (const Lag& lag : lags) {
        for (const CollectiveProgress* progress : lag.behind) {
            const LineOrigin origin = member_of(hearing, *progress);
            if (waiting.contains(origin.rank.value_or(-1))) continue;
            roots.push_back(origin);
            if (lead == nullptr) std::tie(lead, first) = std::pair(&lag, progress);
        }
    }
    if (lead == nullptr) return cycle_of(hearing, lags);
    Verdict verdict = behind_verdict(roots, awaited_text(*lead->waiter));
    cite(verdict, first->quote, roots.front());
    cite(verdict, lead->waiter->quote, lead->waiter->origin);
    return verdict;
}

/// NCCL's log shows only what was issued. A job that runs has no large majority at one count for long.
Ruling behind_by_calls(const LogIndex& hearing) {
    if (!hearing.has({Sign::cancelled, Sign::timed_out}) || hearing.log_evidence().lines_missing)
        return std::nullopt;
    std::set<std::optional<int>> ahead;
    GroupProgress behind;
    const CollectiveProgress* leader = nullptr;
    for (const GroupProgress& group : groups_of(hearing)) {
        const auto only_counted = [](const CollectiveProgress* progress) {
            return !progress->idle && !is_waiting(*progress);
        };
        if (!std::ranges::all_of(group, only_counted) || std::ssize(group) != group.front()->size) continue;
        const auto [last, front] = std::ranges::minmax(group, {}, &CollectiveProgress::issued);
        if (last->issued == front->issued) continue;
        const std::uint64_t fewest = last->issued;
        const auto leading = std::ranges::count(group, front->issued, &CollectiveProgress::issued);
        for (const CollectiveProgress* progress : group) {
            if (progress->issued != fewest) ahead.insert(progress->origin.task);
            if (progress->issued == fewest && 2 * leading >= std::ssize(group)) behind.push_back(progress);
        }
        if (leader == nullptr && !behind.empty()) leader = front;
    }
    behind = only(behind,
                  [&](const CollectiveProgress* progress) { return !ahead.contains(progress->origin.task); });
    if (behind.empty()) return std::nullopt;
    const CollectiveProgress& first = *behind.front();
    Verdict verdict =
        behind_verdict(origins_of(behind), fmt::format("collective {} of {}", first.issued + 1, first.group));
    verdict.certainty = Certainty::possible;
    if (first.issued != 0) cite(verdict, first.quote, first.origin);
    cite(verdict, leader->quote, leader->origin);
    return verdict;
}

Ruling behind_by_ras(const LogIndex& hearing) {
    if (const Clues silent = hearing.clues({Sign::ras_silent}); !silent.empty()) {
        Verdict verdict{.cause = Cause::rank_frozen,
                        .certainty = Certainty::likely,
                        .summary = name_of(origins_of(silent)) + " did not answer NCCL's RAS",
                        .culprits = culprits_of(origins_of(silent)),
                        .next = {"Check whether the process is stopped, and whether its node is up."}};
        cite(verdict, silent);
        return verdict;
    }
    const Clues clues = hearing.clues({Sign::ras_behind});
    if (clues.empty()) return std::nullopt;
    const Clue& last = **std::ranges::min_element(clues, {}, &Clue::code);
    // Ranks that lag in several communicators may only be waiting for each other.
    const bool one_lag = std::ranges::all_of(
        clues, [&](const Clue* clue) { return clue->total == last.total || clue->origin == last.origin; });
    const LineOrigins origins =
        one_lag ? origins_of(only(clues, [&](const Clue* clue) { return clue->code == last.code; }))
                : LineOrigins();
    Verdict verdict = behind_verdict(
        origins, fmt::format("{} {}", last.device.empty() ? "operation" : last.device, last.code + 1));
    verdict.next.emplace_back(
        "Counts also differ in a job that runs: ask RAS again, and see that they have not moved.");
    cite(verdict, clues);
    return verdict;
}

Ruling behind_by_check(const LogIndex& hearing) {
    const Clues clues = hearing.clues({Sign::ranks_absent});
    if (clues.empty()) return std::nullopt;
    LineOrigins origins;
    // A barrier is monitored by its group's first rank, which counts the others within that group.
    const bool in_subgroup = clues.front()->origin.rank.value_or(0) != 0;
    for (const int rank : clues.front()->ranks) {
        if (!in_subgroup) origins.push_back(hearing.origin_of(rank));
    }
    Verdict verdict = behind_verdict(origins, "a collective or a barrier");
    cite(verdict, clues, 1);
    return verdict;
}

/// Ranks of the whole job that never timed out, while at least three in four did, in the same collective.
Ruling silent_at_timeout(const LogIndex& hearing, const GroupProgress& group) {
    // DeepSpeed and others work in a copy of the default group.
    if (!std::ranges::all_of(group, has_job_number) || !group.front()->members.empty() ||
        hearing.log_evidence().lines_missing)
        return std::nullopt;
    std::set<int> heard;
    std::set<int> waiters;
    std::set<std::uint64_t> awaited;
    const CollectiveProgress* waiter = nullptr;
    for (const CollectiveProgress* progress : group) {
        heard.insert(progress->rank);
        if (!is_waiting(*progress)) continue;
        if (!progress->p2p.empty()) return std::nullopt;
        // A timeout of nccl2's has no number, which the same rank's dump may give.
        if (progress->waits_in != 0) awaited.insert(progress->waits_in);
        if (waiter == nullptr || !waiter->timed_out) waiter = progress;
        waiters.insert(progress->rank);
    }
    int last = *heard.rbegin();
    for (const Party* party : hearing.parties()) {
        last = std::max(last, party->origin.rank.value_or(0));
    }
    const std::int64_t size = std::max<std::int64_t>(hearing.world_size(), std::int64_t{last} + 1);
    if (waiter == nullptr || !waiter->timed_out || awaited.size() > 1 || 4 * std::ssize(waiters) < 3 * size)
        return std::nullopt;
    LineOrigins silent;
    for (int rank = 0; rank < size; ++rank) {
        if (!heard.contains(rank)) silent.push_back(hearing.origin_of(rank));
    }
    const bool in_these_files = silent.size() == 1 || std::ranges::all_of(silent, [](const LineOrigin& one) {
                                    return one.task.has_value();
                                });
    const auto waits_too = [&](const LineOrigin& one) {
        const Clue* complaint = hearing.complaint_of(one);
        return complaint != nullptr &&
               (complaint->sign == Sign::timed_out || complaint->sign == Sign::id_awaited);
    };
    // Of a few lines that were picked from a larger job, the gaps mean nothing.
    const bool excerpt = hearing.world_size() == 0 && waiters.size() < 7 && waiters.contains(0);
    if (silent.empty() || !in_these_files || excerpt || std::ranges::any_of(silent, waits_too))
        return std::nullopt;

    Verdict verdict = behind_verdict(
        silent, awaited_text({.group = waiter->group, .waits_in = awaited.empty() ? 0 : *awaited.begin()}));
    verdict.certainty = Certainty::possible;
    verdict.details.push_back(fmt::format("{} of {} ranks waited in it; {} reported no wait", waiters.size(),
                                          size, name_of(silent)));
    cite(verdict, waiter->quote, waiter->origin);
    if (const Clue* own = hearing.complaint_of(silent.front());
        own != nullptr && own->sign == Sign::watchdog_stuck) {
        verdict.cause = Cause::rank_frozen;
        verdict.summary = name_of(silent) + " froze in CUDA or on Python's lock, while the others waited";
        verdict.next = {"Read `dmesg` and `nvidia-smi -q` on its node."};
        cite(verdict, {own});
    }
    return verdict;
}

bool has_frame(const Party& party, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(leading_thread(*party.process->stacks)->frames, [&](const Frame& frame) {
        return std::ranges::any_of(parts, [&](std::string_view part) {
            return frame.function.starts_with(part) || frame.file.ends_with(part);
        });
    });
}

Ruling elsewhere_by_stacks(const LogIndex& hearing) {
    Parties waiters;
    Parties elsewhere;
    for (const Party* party : hearing.parties()) {
        const std::optional<KnownWait> wait = present_wait(*party->process);
        if (!wait) continue;
        const bool waits =
            wait != KnownWait::none || has_frame(*party, {"distributed_c10d.py", "synchronize"});
        // A launcher, or a loader's worker, is no rank.
        if (waits || party->origin.rank) (waits ? waiters : elsewhere).push_back(party);
    }
    if (elsewhere.empty() || elsewhere.size() > waiters.size()) return std::nullopt;
    const bool init = is_in_init(*waiters.front()) ||
                      has_frame(*waiters.front(),
                                {"bootstrapInit", "ncclCommInit", "init_process_group", "c10d::TCPStore"});
    Verdict verdict =
        behind_verdict(origins_of(elsewhere), init ? "NCCL init" : "the call in which the others wait");
    if (init) verdict.cause = Cause::rank_missing;
    verdict.place = present_place(*elsewhere.front()->process);
    cite_stack(verdict, *elsewhere.front());
    cite_stack(verdict, *waiters.front());
    return verdict;
}

}  // namespace

Ruling lagging_ranks(const LogIndex& hearing) {
    for (const auto rule : {behind_by_standings, behind_by_check, behind_by_ras, behind_by_calls}) {
        if (Ruling verdict = rule(hearing)) return verdict;
    }
    return std::nullopt;
}

Ruling silent_ranks(const LogIndex& hearing) {
    if (Ruling verdict = elsewhere_by_stacks(hearing)) return verdict;
    for (const GroupProgress& group : groups_of(hearing)) {
        if (Ruling verdict = silent_at_timeout(hearing, group)) return verdict;
    }
    return std::nullopt;
}

}  // namespace nccl_diag::logged
