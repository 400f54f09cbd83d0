#include "compare/compare.h"

#include <algorithm>
#include <set>

#include "diagnose/overview/operation_tables.h"
#include "diagnose/slow/step_recorder.h"
#include "evidence/run_facts.h"
#include "store/saved_command.h"

namespace nccl_diag {
namespace {

/// The probe's wrappers know whether a process's init is over, and its log how far it has come until then.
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

RunProgress progress_of(const Run& run) {
    const JobView job(run.evidence);
    std::map<InitStage, ProcRefs> at_stage;
    for (const ProcRef id : job.ranks()) {
        const InitStage stage = furthest_stage(job.process(id));
        const bool known = stage != InitStage::none || (!run.evidence.is_from_logs() && job.in_sight(id));
        if (known) at_stage[stage].push_back(id);
    }
    RunProgress progress;
    for (const auto& [stage, ids] : at_stage) {
        const bool all = ids.size() > 1 && ids.size() == job.ranks().size();
        progress.ranks_at[stage] = {.who = job.ids_of(ids), .is_every_rank = all};
    }
    if (const auto tables = operation_tables(job, RankRows(job, run.diagnosis.verdict)); !tables.empty()) {
        using enum RunProgress::Collective;
        progress.collective = tables.front().mismatch ? mismatch : tables.front().uneven ? uneven : issued;
        progress.number = tables.front().focus;
    }
    return progress;
}

RunOutline outline_of(const Run& run, HostList host_list) {
    const auto slow =
        std::ranges::find_if(run.diagnosis.findings, [](const Verdict& one) { return one.cost.has_value(); });
    return {.name = run.name,
            .verdict = run.diagnosis.verdict,
            .progress = progress_of(run),
            .nodes = host_list(hosts_in(run.evidence)),
            .knows_commit = !run.evidence.launch.commit.empty(),
            .hides_values = hides_values(run.evidence.launch.command),
            .steps = run.evidence.training ? run.evidence.training->count : 0,
            .median_step = run.evidence.training ? median_step(*run.evidence.training) : 0,
            .slowed_by = slow != run.diagnosis.findings.end() ? std::optional(slow->cause) : std::nullopt};
}

std::pair<DivergesAt, InitStage> divergence_of(const RunOutline& good, const RunOutline& bad) {
    const Cause cause = bad.verdict.cause;
    const bool in_operations = cause == Cause::rank_behind || cause == Cause::collective_mismatch ||
                               cause == Cause::collective_stall || cause == Cause::p2p_stall;
    const bool shows_init = !bad.progress.ranks_at.empty();
    const bool shows_operations = bad.progress.collective != RunProgress::Collective::none;
    const InitStage lowest = shows_init ? bad.progress.ranks_at.begin()->first : InitStage::complete;
    const bool alike = good.progress == bad.progress && good.verdict.cause == cause;
    if (cause == Cause::healthy) return {DivergesAt::no_fault, {}};
    if (alike && cause != Cause::unknown) return {DivergesAt::same_fault, {}};
    if (cause == Cause::rank_missing && lowest <= InitStage::rendezvous)
        return {DivergesAt::never_joined, InitStage::rendezvous};
    if (!in_operations && lowest != InitStage::complete) return {DivergesAt::in_init, lowest};
    if (cause == Cause::rank_missing) return {DivergesAt::in_init, InitStage::none};
    if (in_operations || shows_operations || (shows_init && !alike)) return {DivergesAt::in_operations, {}};
    return {DivergesAt::unknown, {}};
}

/// Gives a host that one run knows only by its host name the Slurm name that the other run shows for it.
void name_nodes_alike(Evidence& good, Evidence& bad) {
    NodeNames names;
    names.learn(good);
    names.learn(bad);
    for (Evidence* evidence : {&good, &bad}) {
        for (Task& task : evidence->tasks) {
            if (task.node.empty() || task.node == task.hostname) task.node = names.of(task.hostname);
        }
    }
}

}  // namespace

Comparison compare_runs(Run good, Run bad, HostList host_list) {
    name_nodes_alike(good.evidence, bad.evidence);
    Comparison comparison{.good = outline_of(good, host_list), .bad = outline_of(bad, host_list)};
    std::tie(comparison.divergence, comparison.stage) = divergence_of(comparison.good, comparison.bad);
    constexpr double min_slower_by = 0.1;
    if (comparison.divergence == DivergesAt::no_fault && comparison.slower_by() >= min_slower_by)
        comparison.divergence = DivergesAt::slower;
    find_changes(good.evidence, bad.evidence, host_list, comparison);

    const bool unexplained = std::ranges::none_of(
        comparison.changes, [](const Change& change) { return change.suspect.has_value(); });
    std::set<Suspect> suspects;
    for (Change& change : comparison.changes) {
        // With no other change, a different transport or adapter can only come from the nodes' state.
        if (unexplained && (change.aspect == Aspect::transports || change.name == "adapters"))
            change.suspect = Suspect::nodes;
        if (change.suspect) suspects.insert(*change.suspect);
    }
    if (comparison.divergence != DivergesAt::no_fault)
        comparison.suspects.assign(suspects.begin(), suspects.end());
    return comparison;
}

}  // namespace nccl_diag
