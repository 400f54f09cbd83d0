#include <algorithm>
#include <set>

#include "diagnose/live/condition.h"
#include "diagnose/logged/observations.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

/// Ranks of the whole job that never timed out, while at least three in four did, in the same collective.
std::optional<Absence> silent_at_timeout(const LogIndex& log, const GroupProgress& group) {
    // DeepSpeed and others work in a copy of the default group.
    if (!std::ranges::all_of(group, has_job_number) || !group.front()->members.empty() || log.lines_missing)
        return std::nullopt;
    std::set<int> heard;
    std::set<int> waiters;
    std::set<std::uint64_t> awaited;
    const CollectiveProgress* waiter = nullptr;
    for (const CollectiveProgress* progress : group) {
        heard.insert(progress->rank);
        if (!is_waiting(*progress)) continue;
        if (progress->pending != SiteKind::collective) return std::nullopt;
        // A timeout of nccl2's has no number, which the same rank's dump may give.
        if (progress->waits_in != 0) awaited.insert(progress->waits_in);
        if (waiter == nullptr || !waiter->timed_out) waiter = progress;
        waiters.insert(progress->rank);
    }
    int last = *heard.rbegin();
    for (const ProcRef id : log.procs) {
        last = std::max(last, log.job.at(id).rank.value_or(0));
    }
    const std::int64_t size = std::max<std::int64_t>(log.world_size, std::int64_t{last} + 1);
    if (waiter == nullptr || !waiter->timed_out || awaited.size() > 1 || 4 * std::ssize(waiters) < 3 * size)
        return std::nullopt;
    RankIds silent;
    for (int rank = 0; rank < size; ++rank) {
        if (!heard.contains(rank)) silent.push_back(log.id_of_rank(rank));
    }
    const bool in_these_files = silent.size() == 1 || std::ranges::all_of(silent, [](const RankId& one) {
                                    return one.process.has_value();
                                });
    const auto waits_too = [&](const RankId& one) {
        const FaultEvent* complaint = log.events.complaint_of(one);
        return complaint != nullptr &&
               (complaint->kind == FaultKind::timed_out || complaint->kind == FaultKind::id_awaited);
    };
    // Of a few lines that were picked from a larger job, the gaps mean nothing.
    const bool excerpt = log.world_size == 0 && waiters.size() < 7 && waiters.contains(0);
    if (silent.empty() || !in_these_files || excerpt || std::ranges::any_of(silent, waits_too))
        return std::nullopt;

    Absence absence{
        .awaited = silent,
        .site = site_of({.group = waiter->group, .waits_in = awaited.empty() ? 0 : *awaited.begin()}),
        .support = {
            Certainty::possible,
            {{Detail::reported_no_wait, {.who = silent, .count = std::ssize(waiters), .total = size}}}}};
    cite(absence.support.details, waiter->quote, waiter->origin);
    if (const FaultEvent* own = log.events.complaint_of(silent.front());
        own != nullptr && own->kind == FaultKind::watchdog_stuck) {
        absence.doing = Doing::watchdog_stuck;
        absence.is_out_of_action = true;
        cite(absence.support.details, {own});
    }
    return absence;
}

bool has_frame(const Process& process, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(leading_thread(*process.stacks)->frames, [&](const Frame& frame) {
        return std::ranges::any_of(parts, [&](std::string_view part) {
            return frame.function.starts_with(part) || frame.file.ends_with(part);
        });
    });
}

std::optional<Absence> elsewhere_by_stacks(const LogIndex& log) {
    const JobView& job = log.job;
    ProcRefs waiters;
    ProcRefs elsewhere;
    for (const ProcRef id : log.procs) {
        const std::optional<KnownWait> wait = present_wait(job.process(id));
        if (!wait) continue;
        const bool waits =
            wait != KnownWait::none || has_frame(job.process(id), {"distributed_c10d.py", "synchronize"});
        // A launcher, or a loader's worker, is no rank.
        if (waits || job.at(id).rank) (waits ? waiters : elsewhere).push_back(id);
    }
    if (elsewhere.empty() || elsewhere.size() > waiters.size()) return std::nullopt;
    const Process& waiter = job.process(waiters.front());
    const bool in_init = is_in_init(waiter) || has_frame(waiter, {"bootstrapInit", "ncclCommInit",
                                                                  "init_process_group", "c10d::TCPStore"});
    Absence absence{.awaited = job.ids_of(elsewhere),
                    .site = {.kind = in_init ? SiteKind::init : SiteKind::same_call},
                    .support = {.place = present_place(job.process(elsewhere.front()))}};
    cite_stack(absence.support.details, job, elsewhere.front());
    cite_stack(absence.support.details, job, waiters.front());
    return absence;
}

}  // namespace

std::optional<Absence> silent_ranks(const LogIndex& log) {
    if (std::optional<Absence> absence = elsewhere_by_stacks(log)) return absence;
    for (const GroupProgress& group : groups_of(log)) {
        if (std::optional<Absence> absence = silent_at_timeout(log, group)) return absence;
    }
    return std::nullopt;
}

}  // namespace nccl_diag
