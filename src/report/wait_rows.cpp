
#include <algorithm>

#include "diagnose/live/stalls.h"
#include "diagnose/logged/log_index.h"
#include "report/wait_rows.h"
#include "report/wording.h"

namespace nccl_diag {
namespace {

using RowProgress = std::vector<std::pair<std::size_t, const CollectiveProgress*>>;

std::vector<WaitRow> watched_waits(const JobView& job, const RankRows& rank_rows) {
    std::vector<WaitRow> rows;
    for (const Stall& stall : find_stalls(job).stalls) {
        for (const Wait& wait : stall.waits) {
            WaitRow row{rank_rows.rows_of(wait.waiters), rank_rows.rows_of(wait.awaited),
                        wait_text(site_of(wait)), wait.needed != 0, wait.unplaced};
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

}  // namespace

std::vector<WaitRow> wait_rows(const JobView& job, const RankRows& rank_rows, const Verdict& verdict) {
    if (!job.evidence().is_from_logs()) return watched_waits(job, rank_rows);
    return verdict.cause == Cause::healthy ? std::vector<WaitRow>{} : logged_waits(job, rank_rows, verdict);
}

}  // namespace nccl_diag
