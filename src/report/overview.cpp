#include "report/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/setup_traits.h"
#include "evidence/names.h"
#include "diagnose/overview/operation_tables.h"
#include "report/rank_status.h"
#include "report/wording.h"
#include "report/wait_rows.h"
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
        if (where.place.empty()) where.place = progress.place;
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

}  // namespace nccl_diag
