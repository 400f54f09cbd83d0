#include "compare/divergence.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnose/overview/parts.h"
#include "evidence/fields.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

struct Progress {
    std::map<InitStage, ProcRefs> at_stage;  ///< Less those of which nothing is known.
    std::optional<OperationTable> operations;
    std::string text;
};

/// The wrappers know when init is over, and the log how far it has come until then.
InitStage furthest_stage(const Process& process) {
    const auto& all = process.communicators;
    const bool in_init = std::ranges::any_of(all, [](const Communicator& comm) {
        return comm.state == CommunicatorState::initialising || comm.state == CommunicatorState::failed;
    });
    if (!in_init && std::ranges::any_of(all, is_sound)) return InitStage::complete;
    const bool wrapped = std::ranges::any_of(all, &Communicator::wrapped);
    const bool log_is_silent =
        process.log.stage == InitStage::none || process.log.stage == InitStage::complete;
    return in_init && wrapped && log_is_silent ? InitStage::rendezvous : process.log.stage;
}

Progress progress_of(const Run& run) {
    const JobView job(run.evidence);
    Progress progress;
    for (const ProcRef id : job.ranks()) {
        const InitStage stage = furthest_stage(job.process(id));
        const bool known = stage != InitStage::none || (!is_from_logs(run.evidence) && job.in_sight(id));
        if (known) progress.at_stage[stage].push_back(id);
    }
    std::vector<std::string> parts;
    for (auto& [stage, ids] : progress.at_stage) {
        const std::string who = ids.size() > 1 && ids.size() == job.ranks().size()
                                    ? count_text(ids.size(), "rank")
                                    : job.short_name(ids);
        parts.push_back(stage == InitStage::none ? who + " never began init"
                        : stage == InitStage::complete
                            ? who + " finished init"
                            : fmt::format("{} got as far as {}", who, stage_text(stage)));
    }
    if (auto tables = operation_tables(job, RankRows(job, run.diagnosis.verdict)); !tables.empty()) {
        const OperationTable& table = progress.operations.emplace(std::move(tables.front()));
        parts.push_back(table.mismatch ? fmt::format("they differ in collective {}", table.focus)
                        : table.uneven ? fmt::format("not all issued collective {}", table.focus)
                                       : count_text(table.focus, "collective") + " issued");
    }
    progress.text =
        parts.empty() ? "its files do not show how far it came" : fmt::format("{}", fmt::join(parts, "; "));
    return progress;
}

void part_in_init(InitStage stage, Comparison& comparison) {
    const bool begun = stage != InitStage::none;
    comparison.stage = begun ? names_of(stage).at(static_cast<std::size_t>(stage)) : "before-init";
    std::ranges::replace(comparison.stage, '_', '-');
    comparison.divergence = begun ? fmt::format("in NCCL init, at {}", stage_text(stage))
                                  : "before NCCL init, which some ranks never began";
}

}  // namespace

void find_divergence(const Run& good, const Run& bad, Comparison& comparison) {
    const Progress ours = progress_of(good);
    const Progress theirs = progress_of(bad);
    comparison.good = {good.name, good.diagnosis.verdict, ours.text};
    comparison.bad = {bad.name, bad.diagnosis.verdict, theirs.text};

    const Cause cause = bad.diagnosis.verdict.cause;
    const bool in_operations = cause == Cause::rank_behind || cause == Cause::collective_mismatch ||
                               cause == Cause::collective_stall || cause == Cause::p2p_stall;
    const bool shows_init = !theirs.at_stage.empty();
    const InitStage lowest = shows_init ? theirs.at_stage.begin()->first : InitStage::complete;
    const bool alike = ours.text == theirs.text && good.diagnosis.verdict.cause == cause;
    if (cause == Cause::healthy || (alike && cause != Cause::unknown)) {
        comparison.stage = "none";
        comparison.divergence =
            cause == Cause::healthy ? "nowhere: BAD shows no fault" : "nowhere: both fail in the same place";
    } else if (!in_operations && lowest != InitStage::complete) {
        part_in_init(lowest, comparison);
        if (cause == Cause::rank_missing && lowest <= InitStage::rendezvous) {
            part_in_init(InitStage::rendezvous, comparison);
            comparison.divergence += ", which some ranks never joined";
        }
    } else if (cause == Cause::rank_missing) {
        part_in_init(InitStage::none, comparison);
    } else if (in_operations || theirs.operations || (shows_init && !alike)) {
        comparison.stage = "operations";
        comparison.divergence =
            "after init" +
            (theirs.operations ? fmt::format(", at collective {}", theirs.operations->focus) : "");
    } else {
        comparison.stage = "unknown";
        comparison.divergence = "at a stage that their files do not show";
    }
}

}  // namespace nccl_diag
