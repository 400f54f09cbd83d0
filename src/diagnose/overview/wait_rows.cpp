#include <fmt/core.h>

#include <algorithm>

#include "diagnose/digests.h"
#include "diagnose/overview/parts.h"
#include "diagnose/stalls.h"
#include "evidence/wording.h"

namespace nccl_diag {
namespace {

using Standings = std::vector<std::pair<std::size_t, const Standing*>>;

std::vector<WaitRow> watched_waits(const Scene& scene, const Seating& seating) {
    std::vector<WaitRow> rows;
    for (const Stall& stall : find_stalls(scene).stalls) {
        for (const Wait& wait : stall.waits) {
            WaitRow row{seating.rows_of(wait.waiters), seating.rows_of(wait.awaited), wait_text(wait),
                        wait.needed != 0, wait.unplaced};
            row.unplaced = row.unplaced || row.awaited.size() < wait.awaited.size();
            if (!row.waiters.empty()) rows.push_back(std::move(row));
        }
    }
    return rows;
}

std::string in_group(const std::string& what, const Standing& standing) {
    return standing.group.empty() ? what : fmt::format("{} ({})", what, standing.group);
}

void add_logged_collective(const Standings& members, const Rows& blamed, std::vector<WaitRow>& rows) {
    WaitRow wait;
    const Standing* first = nullptr;
    for (const auto& [row, standing] : members) {
        if (standing->waits_in == 0 || !standing->transfer.empty()) continue;
        wait.waiters.push_back(row);
        if (first == nullptr || standing->waits_in < first->waits_in) first = standing;
    }
    if (first == nullptr) return;
    sort_unique(wait.waiters);
    const auto waits = [&](std::size_t row) { return std::ranges::binary_search(wait.waiters, row); };
    for (const auto& [row, standing] : members) {
        if (standing->issued < first->waits_in && !waits(row)) wait.awaited.push_back(row);
    }
    if (wait.awaited.empty() && (first->whole_job || first->group.empty()))
        std::ranges::remove_copy_if(blamed, std::back_inserter(wait.awaited), waits);
    sort_unique(wait.awaited);
    wait.unplaced = wait.awaited.empty() && std::ssize(wait.waiters) != first->size;
    const Operation* operation = operation_at(first->calls, first->waits_in);
    wait.what = in_group(fmt::format("collective {}{}", first->waits_in,
                                     operation != nullptr ? ", " + operation_text(*operation) : ""),
                         *first);
    rows.push_back(std::move(wait));
}

void add_logged_transfers(const Standings& members, std::vector<WaitRow>& rows) {
    std::map<int, std::size_t> row_at;
    for (const auto& [row, standing] : members) {
        if (standing->rank >= 0) row_at[standing->rank] = row;
    }
    for (const auto& [row, standing] : members) {
        if (standing->transfer.empty()) continue;
        const auto peer = row_at.find(standing->transfer_peer);
        const bool known = peer != row_at.end();
        rows.push_back({.waiters = {row},
                        .awaited = known ? Rows{peer->second} : Rows{},
                        .what = in_group(standing->transfer, *standing),
                        .unplaced = !known});
    }
}

void add_logged_init(const Scene& scene, const Seating& seating, const Rows& blamed,
                     std::vector<WaitRow>& rows) {
    WaitRow wait{.awaited = blamed, .what = "NCCL init", .unplaced = blamed.empty()};
    for (const SeatId id : scene.ranks()) {
        const InitStage stage = scene.process(id).log.stage;
        const auto row = seating.row_of(id);
        if (row && stage != InitStage::none && stage != InitStage::complete) wait.waiters.push_back(*row);
    }
    for (const Clue& clue : scene.evidence().testimony->clues) {
        const bool waits = clue.sign == Sign::clients_missing || clue.sign == Sign::id_awaited;
        if (const auto row = seating.row_of(clue.speaker); row && waits && !clue.earlier_run)
            wait.waiters.push_back(*row);
    }
    sort_unique(wait.waiters);
    std::erase_if(wait.waiters, [&](std::size_t row) { return std::ranges::binary_search(blamed, row); });
    if (!wait.waiters.empty()) rows.push_back(std::move(wait));
}

/// Logs show who waits, and seldom for whom. The verdict's culprits count as awaited only if it says that
/// they were absent.
std::vector<WaitRow> logged_waits(const Scene& scene, const Seating& seating, const Verdict& verdict) {
    using enum Cause;
    const Cause cause = verdict.cause;
    const bool absent = cause == rank_missing || cause == rank_behind || cause == rank_frozen ||
                        cause == rank_died || cause == node_lost;
    const Rows blamed = absent ? seating.blamed() : Rows{};
    std::map<std::string, Standings> groups;
    for (const Standing& standing : scene.evidence().testimony->standings) {
        if (const auto row = seating.row_of(standing.speaker))
            groups[standing.group].emplace_back(*row, &standing);
    }
    std::vector<WaitRow> rows;
    for (const auto& [name, members] : groups) {
        add_logged_collective(members, blamed, rows);
        add_logged_transfers(members, rows);
    }
    if (rows.empty() && (absent || cause == init_stall)) add_logged_init(scene, seating, blamed, rows);
    return rows;
}

}  // namespace

std::vector<WaitRow> wait_rows(const Scene& scene, const Seating& seating, const Verdict& verdict) {
    if (!is_from_logs(scene.evidence())) return watched_waits(scene, seating);
    return verdict.cause == Cause::healthy ? std::vector<WaitRow>{} : logged_waits(scene, seating, verdict);
}

}  // namespace nccl_diag
