#include <algorithm>
#include <set>

#include "diagnose/live/condition.h"
#include "diagnose/logged/observations.h"
#include "evidence/names.h"

namespace nccl_diag {
namespace {

Absence never_arrived(const LogIndex& log, const std::vector<int>& ranks, SiteKind where) {
    Absence absence{.site = {.kind = where}};
    std::ranges::transform(ranks, std::back_inserter(absence.awaited),
                           [&](int rank) { return log.id_of_rank(rank); });
    if (const std::optional<ProcRef> first = ranks.empty() ? std::nullopt : log.find_rank(ranks.front())) {
        cite_stack(absence.support.details, log.job, *first);
        absence.support.place = present_place(log.job.process(*first));
    }
    return absence;
}

std::optional<Absence> missing_at_store(const LogIndex& log) {
    if (const Events counts = log.events.of({FaultKind::clients_missing}); !counts.empty()) {
        const FaultEvent& joined = *counts.front();
        Absence absence = never_arrived(log, joined.ranks, SiteKind::store_join);
        absence.missing = std::max<std::int64_t>(joined.total - joined.code, 0);
        absence.total = joined.total;
        cite(absence.support.details, counts, 1);
        return absence;
    }
    const Events events = log.events.of({FaultKind::id_awaited});
    // The first rank may itself have been waiting, in some other group.
    if (events.empty() || log.events.has({FaultKind::timed_out})) return std::nullopt;
    std::set<std::int64_t> waiters;
    std::set<int> awaited;
    const bool whole_job = std::ranges::all_of(events, [&](const FaultEvent* event) {
        waiters.insert(event->code);
        awaited.insert(event->ranks.begin(), event->ranks.end());
        return event->origin.rank.value_or(event->code) == event->code;
    });
    const std::vector<int> absent = only(std::vector(awaited.begin(), awaited.end()), [&](int rank) {
        return whole_job && !waiters.contains(rank) && log.events.complaint_of({.rank = rank}) == nullptr;
    });
    Absence absence = never_arrived(log, absent, SiteKind::store_id);
    cite(absence.support.details, events);
    return absence;
}

/// Silence shows that a rank stayed away only if these files would have held its lines.
bool silence_counts(const LogIndex& log, const std::vector<int>& silent, std::size_t present) {
    if (silent.empty() || log.lines_missing) return false;
    const bool all_known =
        std::ranges::all_of(silent, [&](int rank) { return log.find_rank(rank).has_value(); });
    if (log.events.shows_trouble())
        return all_known ? silent.size() <= present : silent.size() == 1 && present > 1;
    // One that has begun to log may have entered just after the log was cut.
    const bool on_their_way = std::ranges::any_of(silent, [&](int rank) {
        const std::optional<ProcRef> id = log.find_rank(rank);
        return id && log.job.process(*id).pid != 0 && !log.job.process(*id).stacks;
    });
    return !on_their_way && silent.size() < present && (all_known || silent.size() == 1);
}

std::optional<Absence> missing_from(const LogIndex& log, const CommMembers& group) {
    const JobView& job = log.job;
    const Communicator& comm = *group.members.front().comm;
    std::set<int> entered;
    for (const auto& [proc, own] : group.members) {
        // Once one rank is past the rendezvous, all have been to it.
        if (is_sound(*own) || job.process(proc).log.stage != InitStage::rendezvous) return std::nullopt;
        if (job.at(proc).rank != own->rank) return std::nullopt;
        entered.insert(own->rank);
    }
    if (comm.size != log.world_size || comm.size > 2 * std::ssize(entered)) return std::nullopt;
    std::vector<int> silent;
    for (int rank = 0; rank < comm.size; ++rank) {
        if (!entered.contains(rank)) silent.push_back(rank);
    }
    if (!silence_counts(log, silent, entered.size())) return std::nullopt;
    Absence absence = never_arrived(log, silent, SiteKind::init);
    absence.support.details.push_back(
        {Detail::began_init,
         {.site = {.comm = name_of(comm)}, .count = std::ssize(entered), .total = comm.size}});
    const ProcRef waiter = group.members.front().proc;
    cite(absence.support.details, job.key_lines(waiter).progress, job.id_of(waiter));
    return absence;
}

/// Before 2.23 NCCL logs nothing as it enters the rendezvous, so a rank that waits has last chosen a network.
std::optional<Absence> missing_before_start(const LogIndex& log) {
    const JobView& job = log.job;
    if (!job.comms().empty()) return std::nullopt;
    ProcRefs waiters;
    std::vector<int> silent;
    for (const ProcRef id : log.procs) {
        const InitStage stage = job.process(id).log.stage;
        const std::optional<int> rank = job.at(id).rank;
        if (stage > InitStage::network_chosen || !rank) return std::nullopt;
        if (stage == InitStage::network_chosen) waiters.push_back(id);
        if (stage == InitStage::none) silent.push_back(*rank);
    }
    if (silent.size() == waiters.size() || !silence_counts(log, silent, waiters.size())) return std::nullopt;
    Absence absence = never_arrived(log, silent, SiteKind::init);
    absence.support.details.push_back({Detail::began_init, {.count = std::ssize(waiters)}});
    cite(absence.support.details, job.key_lines(waiters.front()).progress, job.id_of(waiters.front()));
    return absence;
}

}  // namespace

std::optional<Absence> missing_ranks(const LogIndex& log) {
    if (std::optional<Absence> absence = missing_at_store(log)) return absence;
    if (log.procs.empty()) return std::nullopt;
    for (const CommMembers& group : log.job.comms()) {
        if (std::optional<Absence> absence = missing_from(log, group)) return absence;
    }
    return missing_before_start(log);
}

}  // namespace nccl_diag
