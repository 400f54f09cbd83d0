#include "report/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/stalls.h"
#include "diagnose/logged/log_index.h"
#include "diagnose/overview/operation_tables.h"
#include "diagnose/setup_traits.h"
#include "evidence/names.h"
#include "report/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

RankState state_at_exit(const Exit& exit) {
    return exit.status == 0 ? RankState::finished : RankState::failed;
}

RankState watched_state(const JobView& job, ProcRef id) {
    const auto& exit = job.process(id).exit;
    if (exit && (job.dead(id) || exit->status == 0)) return state_at_exit(*exit);
    switch (condition_of(job, id)) {
        case Condition::unreachable:
        case Condition::stopped:
        case Condition::in_kernel:
            return RankState::frozen;
        case Condition::idle:
            return RankState::idle;
        case Condition::unseen:
            return RankState::unseen;
        default:
            return RankState::running;
    }
}

void describe_watched(const JobView& job, const RankRows& rank_rows, std::vector<RankRow>& rows) {
    std::vector<RankStatus> all = rank_status(job.evidence());
    for (std::size_t index = 0; index < all.size(); ++index) {
        const ProcRef id = job.ranks()[index];
        RankRow& row = rows[rank_rows.row_of(id).value_or(0)];
        row.where = std::move(all[index]);
        row.state = watched_state(job, id);
    }
}

void describe_logged(const JobView& job, const RankRows& rank_rows, std::vector<RankRow>& rows) {
    for (const ProcRef id : job.ranks()) {
        const Process& process = job.process(id);
        RankRow& row = rows[rank_rows.row_of(id).value_or(0)];
        row.state = process.exit ? state_at_exit(*process.exit) : RankState::quiet;
        if (process.exit) row.where.doing = exit_text(*process.exit);
        if (process.log.stage != InitStage::none)
            row.where.nccl = fmt::format("reached {}", stage_text(process.log.stage));
        row.where.place = present_place(process);
    }
    const LogEvidence& log_evidence = *job.evidence().log_evidence;
    for (const FaultEvent& event : log_evidence.events) {
        const auto row = rank_rows.row_of(event.origin);
        const bool error = event.kind > FaultKind::warning && event.kind <= FaultKind::nccl_failed &&
                           event.kind != FaultKind::connect_retried && event.kind != FaultKind::port_up;
        if (row && error && !event.survived && !event.earlier_run && rows[*row].state != RankState::finished)
            rows[*row].state = RankState::failed;
    }
    std::vector<bool> waits(rows.size());
    for (const CollectiveProgress& progress : log_evidence.progress_reports) {
        const auto index = rank_rows.row_of(progress.origin);
        if (!index || waits[*index]) continue;
        waits[*index] = progress.waits_in != 0;
        RankStatus& where = rows[*index].where;
        where.nccl = progress.waits_in != 0 ? fmt::format("in collective {}", progress.waits_in)
                                            : "after " + count_text(progress.issued, "collective");
        if (!progress.group.empty()) where.nccl += " (" + progress.group + ")";
        if (where.place.empty()) where.place = progress.called.place;
    }
}

std::vector<TraitRow> trait_rows(const JobView& job, const RankRows& rank_rows) {
    std::map<TraitName, std::map<std::string, Rows>> found;
    for (const ProcRef id : job.ranks()) {
        for (const auto& [name, value] : setup_traits(job.at(id))) {
            if (!is_each_ranks_own(name)) found[name][value].push_back(rank_rows.row_of(id).value_or(0));
        }
    }
    std::vector<TraitRow> rows;
    for (auto& [name, by_value] : found) {
        std::vector<bool> has_it(rank_rows.rows().size());
        TraitRow& row = rows.emplace_back(TraitRow{name.second});
        for (auto& [value, ranks] : by_value) {
            sort_unique(ranks);
            std::ranges::for_each(ranks, [&](std::size_t rank) { has_it[rank] = true; });
            row.sides.push_back({value, std::move(ranks)});
        }
        ProcRefs without;
        std::ranges::copy_if(job.ranks(), std::back_inserter(without), [&, &key = name](ProcRef id) {
            return key.first == Aspect::settings && !has_it[rank_rows.row_of(id).value_or(0)] &&
                   would_show(job.at(id), key.second);
        });
        if (!without.empty()) row.sides.push_back({unset_value, rank_rows.rows_of(without)});
        std::ranges::stable_sort(row.sides, std::greater(),
                                 [](const TraitSide& side) { return side.ranks.size(); });
    }
    return rows;
}

using RowProgress = std::vector<std::pair<std::size_t, const CollectiveProgress*>>;

std::vector<WaitRow> watched_waits(const JobView& job, const RankRows& rank_rows) {
    std::vector<WaitRow> rows;
    for (const Stall& stall : find_stalls(job).stalls) {
        for (const Wait& wait : stall.waits) {
            WaitRow row{rank_rows.rows_of(wait.waiters), rank_rows.rows_of(wait.awaited),
                        wait_text(site_of(job, wait)), wait.needed != 0, wait.unplaced};
            row.unplaced = row.unplaced || row.awaited.size() < wait.awaited.size();
            if (!row.waiters.empty()) rows.push_back(std::move(row));
        }
    }
    return rows;
}

void add_logged_collective(const RowProgress& members, const Rows& blamed, std::vector<WaitRow>& rows) {
    WaitRow wait;
    const CollectiveProgress* first = nullptr;
    for (const auto& [row, progress] : members) {
        if (progress->waits_in == 0 || progress->pending != SiteKind::collective) continue;
        wait.waiters.push_back(row);
        if (first == nullptr || progress->waits_in < first->waits_in) first = progress;
    }
    if (first == nullptr) return;
    sort_unique(wait.waiters);
    const auto waits = [&](std::size_t row) { return std::ranges::binary_search(wait.waiters, row); };
    for (const auto& [row, progress] : members) {
        if (progress->issued < first->waits_in && !waits(row)) wait.awaited.push_back(row);
    }
    if (wait.awaited.empty() && (first->whole_job || first->group.empty()))
        std::ranges::remove_copy_if(blamed, std::back_inserter(wait.awaited), waits);
    sort_unique(wait.awaited);
    wait.unplaced = wait.awaited.empty() && std::ssize(wait.waiters) != first->size;
    WaitSite site = collective_site(first->calls, first->waits_in);
    site.comm = first->group;
    wait.what = wait_text(site);
    rows.push_back(std::move(wait));
}

void add_logged_p2p_ops(const RowProgress& members, std::vector<WaitRow>& rows) {
    std::map<int, std::size_t> row_at;
    for (const auto& [row, progress] : members) {
        if (progress->rank >= 0) row_at[progress->rank] = row;
    }
    for (const auto& [row, progress] : members) {
        if (progress->pending == SiteKind::collective) continue;
        const auto peer = row_at.find(progress->p2p_peer);
        const bool known = peer != row_at.end();
        rows.push_back({.waiters = {row},
                        .awaited = known ? Rows{peer->second} : Rows{},
                        .what = wait_text(site_of(*progress)),
                        .unplaced = !known});
    }
}

void add_logged_init(const JobView& job, const RankRows& rank_rows, const Rows& blamed,
                     std::vector<WaitRow>& rows) {
    WaitRow wait{.awaited = blamed, .what = "NCCL init", .unplaced = blamed.empty()};
    for (const ProcRef id : job.ranks()) {
        const InitStage stage = job.process(id).log.stage;
        const auto row = rank_rows.row_of(id);
        if (row && stage != InitStage::none && stage != InitStage::complete) wait.waiters.push_back(*row);
    }
    for (const FaultEvent& event : job.evidence().log_evidence->events) {
        const bool waits = event.kind == FaultKind::clients_missing || event.kind == FaultKind::id_awaited;
        if (const auto row = rank_rows.row_of(event.origin); row && waits && !event.earlier_run)
            wait.waiters.push_back(*row);
    }
    sort_unique(wait.waiters);
    std::erase_if(wait.waiters, [&](std::size_t row) { return std::ranges::binary_search(blamed, row); });
    if (!wait.waiters.empty()) rows.push_back(std::move(wait));
}

/// Logs show who waits, and seldom for whom. The verdict's culprits count as awaited only if it says that
/// they were absent.
std::vector<WaitRow> logged_waits(const JobView& job, const RankRows& rank_rows, const Verdict& verdict) {
    using enum Cause;
    const Cause cause = verdict.cause;
    const bool absent = cause == rank_missing || cause == rank_behind || cause == rank_frozen ||
                        cause == rank_died || cause == node_lost;
    const Rows blamed = absent ? rank_rows.blamed() : Rows{};
    std::map<std::string, RowProgress> groups;
    for (const CollectiveProgress& progress : job.evidence().log_evidence->progress_reports) {
        if (const auto row = rank_rows.row_of(progress.origin))
            groups[progress.group].emplace_back(*row, &progress);
    }
    std::vector<WaitRow> rows;
    for (const auto& [name, members] : groups) {
        add_logged_collective(members, blamed, rows);
        add_logged_p2p_ops(members, rows);
    }
    if (rows.empty() && (absent || cause == init_stall)) add_logged_init(job, rank_rows, blamed, rows);
    return rows;
}

/// Who waits for whom, for the page to draw.
std::vector<WaitRow> wait_rows(const JobView& job, const RankRows& rank_rows, const Verdict& verdict) {
    if (!job.evidence().is_from_logs()) return watched_waits(job, rank_rows);
    return verdict.cause == Cause::healthy ? std::vector<WaitRow>{} : logged_waits(job, rank_rows, verdict);
}

}  // namespace

Overview overview_of(const Evidence& evidence, const Diagnosis& diagnosis) {
    const JobView job(evidence);
    const RankRows rank_rows(job, diagnosis.verdict);
    Overview overview{rank_rows.rows(), wait_rows(job, rank_rows, diagnosis.verdict),
                      operation_tables(job, rank_rows), trait_rows(job, rank_rows)};
    (evidence.is_from_logs() ? describe_logged : describe_watched)(job, rank_rows, overview.ranks);
    for (const WaitRow& wait : overview.waits) {
        for (const std::size_t row : wait.waiters) {
            overview.ranks[row].state = RankState::waiting;
        }
    }
    for (const std::size_t row : rank_rows.blamed()) {
        overview.ranks[row].state = RankState::blamed;
    }
    return overview;
}

std::vector<std::string> sources_of(const Evidence& evidence) {
    bool wrappers = false;
    bool profiler = false;
    bool logs = evidence.log_evidence && !evidence.log_evidence->files.empty();
    bool stacks = false;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            logs = logs || process.log.stage != InitStage::none || !process.log.version.empty();
            for (const Communicator& comm : process.communicators) {
                wrappers = wrappers || comm.wrapped;
                profiler = profiler || comm.profiled;
            }
            if (!process.stacks) continue;
            for (const ThreadStack& thread : process.stacks->threads) {
                stacks = stacks || !thread.frames.empty();
            }
        }
    }
    std::vector<std::string> sources;
    if (wrappers) sources.emplace_back("wrappers");
    if (profiler) sources.emplace_back("profiler");
    if (logs) sources.emplace_back("logs");
    if (stacks) sources.emplace_back("stacks");
    return sources;
}

}  // namespace nccl_diag
