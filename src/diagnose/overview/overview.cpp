#include "diagnose/overview/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/condition.h"
#include "diagnose/overview/parts.h"
#include "diagnose/runs/traits.h"
#include "diagnose/whereabouts.h"
#include "evidence/wording.h"

namespace nccl_diag {
namespace {

RankState state_at_exit(const Exit& exit) {
    return exit.status == 0 ? RankState::finished : RankState::failed;
}

RankState watched_state(const Scene& scene, SeatId id) {
    const auto& exit = scene.process(id).exit;
    if (exit && (scene.dead(id) || exit->status == 0)) return state_at_exit(*exit);
    switch (condition_of(scene, id)) {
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

void describe_watched(const Scene& scene, const Seating& seating, std::vector<RankRow>& rows) {
    std::vector<Whereabouts> all = whereabouts(scene.evidence());
    for (std::size_t index = 0; index < all.size(); ++index) {
        const SeatId id = scene.ranks()[index];
        RankRow& row = rows[seating.row_of(id).value_or(0)];
        row.where = std::move(all[index]);
        row.state = watched_state(scene, id);
    }
}

void describe_logged(const Scene& scene, const Seating& seating, std::vector<RankRow>& rows) {
    for (const SeatId id : scene.ranks()) {
        const Process& process = scene.process(id);
        RankRow& row = rows[seating.row_of(id).value_or(0)];
        row.state = process.exit ? state_at_exit(*process.exit) : RankState::quiet;
        if (process.exit) row.where.doing = exit_text(*process.exit);
        if (process.log.stage != InitStage::none)
            row.where.nccl = fmt::format("reached {}", stage_text(process.log.stage));
        row.where.place = present_place(process);
    }
    const Testimony& testimony = *scene.evidence().testimony;
    for (const Clue& clue : testimony.clues) {
        const auto row = seating.row_of(clue.speaker);
        const bool error =
            clue.sign > Sign::warning && clue.sign <= Sign::nccl_failed && clue.sign != Sign::connect_retried;
        if (row && error && !clue.survived && !clue.earlier_run && rows[*row].state != RankState::finished)
            rows[*row].state = RankState::failed;
    }
    for (const Standing& standing : testimony.standings) {
        const auto index = seating.row_of(standing.speaker);
        if (!index || rows[*index].where.nccl.starts_with("in ")) continue;
        Whereabouts& where = rows[*index].where;
        where.nccl = standing.waits_in != 0 ? fmt::format("in collective {}", standing.waits_in)
                                            : "after " + count_text(standing.issued, "collective");
        if (!standing.group.empty()) where.nccl += " (" + standing.group + ")";
        if (where.place.empty()) where.place = standing.place;
    }
}

std::vector<TraitRow> trait_rows(const Scene& scene, const Seating& seating) {
    std::map<TraitName, std::map<std::string, Rows>> found;
    for (const SeatId id : scene.ranks()) {
        for (const auto& [name, value] : traits_of(scene.seat(id))) {
            if (!is_each_ranks_own(name)) found[name][value].push_back(seating.row_of(id).value_or(0));
        }
    }
    std::vector<TraitRow> rows;
    for (auto& [name, by_value] : found) {
        std::vector<bool> has_it(seating.rows().size());
        TraitRow& row = rows.emplace_back(TraitRow{name.second});
        for (auto& [value, ranks] : by_value) {
            sort_unique(ranks);
            std::ranges::for_each(ranks, [&](std::size_t rank) { has_it[rank] = true; });
            row.sides.push_back({value, std::move(ranks)});
        }
        SeatIds without;
        std::ranges::copy_if(scene.ranks(), std::back_inserter(without), [&, &key = name](SeatId id) {
            return key.first == Aspect::settings && !has_it[seating.row_of(id).value_or(0)] &&
                   would_show(scene.seat(id), key.second);
        });
        if (!without.empty()) row.sides.push_back({unset_value, seating.rows_of(without)});
        std::ranges::stable_sort(row.sides, std::greater(),
                                 [](const TraitSide& side) { return side.ranks.size(); });
    }
    return rows;
}

}  // namespace

Overview overview_of(const Evidence& evidence, const Diagnosis& diagnosis) {
    const Scene scene(evidence);
    const Seating seating(scene, diagnosis.verdict);
    Overview overview{seating.rows(), wait_rows(scene, seating, diagnosis.verdict),
                      operation_tables(scene, seating), trait_rows(scene, seating)};
    (is_from_logs(evidence) ? describe_logged : describe_watched)(scene, seating, overview.ranks);
    for (const WaitRow& wait : overview.waits) {
        for (const std::size_t row : wait.waiters) {
            overview.ranks[row].state = RankState::waiting;
        }
    }
    for (const std::size_t row : seating.blamed()) {
        overview.ranks[row].state = RankState::blamed;
    }
    return overview;
}

}  // namespace nccl_diag
