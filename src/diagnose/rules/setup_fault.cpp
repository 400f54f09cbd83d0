#include <algorithm>
#include <map>

#include "diagnose/rules/rules.h"
#include "diagnose/setups.h"
#include "env/spelling.h"

namespace nccl_diag::rules {
namespace {

/// What we know of a warning about the set-up, besides its words. One that has no row is proved.
struct WarningRow {
    Reason reason;
    Certainty certainty;
    std::string_view variables{};  ///< Those that can bring it about.
};

WarningRow row_of(const FaultEvent* warning) {
    using enum Reason;
    using enum Certainty;
    constexpr auto rows = std::to_array<WarningRow>({
        {same_gpu, proved, "CUDA_VISIBLE_DEVICES"},
        {no_kernel_image, likely},
        {networks_clash, likely, "NCCL_NET NCCL_IB_DISABLE NCCL_IB_HCA"},
        {shm_full, likely},
        {cannot_lock_memory, likely},
        {no_interface, proved, "NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_COMM_ID"},
        {no_oob_interface, proved, "NCCL_OOB_NET_IFNAME"},
        {no_address, likely, "NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY"},
        {bad_comm_id, proved, "NCCL_COMM_ID"},
        {unknown_algorithm, proved, "NCCL_ALGO NCCL_PROTO"},
        {no_algorithm, likely, "NCCL_ALGO NCCL_PROTO"},
        {no_network_plugin, likely, "NCCL_NET NCCL_NET_PLUGIN"},
        {bad_pkey, proved, "NCCL_IB_PKEY_VALUE"},
        {no_graph_file, proved, "NCCL_GRAPH_FILE"},
        {no_topology_file, possible, "NCCL_TOPO_FILE"},
    });
    const auto* row = std::ranges::find(rows, warning->reason, &WarningRow::reason);
    return row != rows.end() ? *row : WarningRow{warning->reason.value_or(no_fault), proved};
}

/// Other rules take the events whose reasons are of their own causes.
bool is_of_setup(const FaultEvent* event) {
    return event->from_nccl && event->reason && event->kind != FaultKind::init_refused &&
           cause_of(*event->reason) != Cause::nccl_error && cause_of(*event->reason) != Cause::gpu_error;
}

/// The ranks that have a GPU in common with one that warned, where their logs show their GPUs.
RankIds users_of_same_gpu(const Incident& incident, const Events& warnings) {
    const JobView& job = incident.job;
    std::map<std::pair<std::string, std::string>, ProcRefs> users;
    for (const ProcRef id : incident.live ? job.ranks() : incident.procs) {
        const auto& gpus = job.process(id).log.gpus;
        if (gpus.size() == 1 && !job.at(id).host().empty())
            users[{job.at(id).host(), gpus.front()}].push_back(id);
    }
    std::set<std::optional<int>> warned;
    for (const FaultEvent* warning : warnings) {
        warned.insert(warning->origin.process);
    }
    RankIds found;
    for (const auto& [gpu, ids] : users) {
        if (ids.size() > 1 &&
            std::ranges::any_of(ids, [&](ProcRef id) { return warned.contains(static_cast<int>(id)); }))
            std::ranges::move(job.ids_of(ids), std::back_inserter(found));
    }
    return found;
}

/// The ranks that the warnings themselves name, unless one shows that their numbers are not job-wide.
RankIds named_as_sharing(const Incident& incident, const Events& warnings) {
    RankIds found;
    for (const FaultEvent* warning : warnings) {
        if (warning->origin.rank && std::ranges::count(warning->ranks, *warning->origin.rank) == 0) return {};
        for (const int rank : warning->ranks) {
            RankId& id = found.emplace_back(incident.id_of_rank(rank));
            if (id.host.empty()) id.host = warning->origin.host;
        }
    }
    return found;
}

/// Adds the setting that brought the warning about, and gives its name if our checks find it wrong.
std::string explain_by_settings(const JobView& job, ProcRef id, const WarningRow& row, Verdict& verdict) {
    const Strings variables = split(row.variables, " ");
    for (const Finding& finding : own_findings(job, id)) {
        const bool same_cause = finding.is(verdict.cause) && !finding.is(Cause::bad_env);
        if (!same_cause && std::ranges::count(variables, finding.variable) == 0) continue;
        verdict.details.push_back({Detail::text, {.value = finding.summary}});
        verdict.next = advice_on(finding);
        return finding.variable;
    }
    const auto& environment = job.process(id).environment;
    for (const std::string& name : variables) {
        if (environment.contains(name))
            verdict.details.push_back(
                {Detail::had_setting, {.name = name, .value = env::shown(shell_word(environment.at(name)))}});
    }
    return {};
}

/// One fault of the set-up often makes NCCL warn of several things, so only the first of the surest counts.
/// A warning about a difference `between_ranks` blames nobody, since the rank that notices may be on either
/// side.
void add_surest_warning(const Incident& incident, bool between_ranks, Verdicts& verdicts) {
    const bool failed =
        !incident.live && incident.events.has({FaultKind::nccl_failed, FaultKind::rdma_error});
    const Events all = only(incident.events.all(), [&](const FaultEvent* event) {
        return is_of_setup(event) && (failed || !event->inconclusive) &&
               is_clash_between_ranks(*event->reason) == between_ranks;
    });
    if (all.empty()) return;
    const FaultEvent* surest =
        std::ranges::min(all, {}, [](const FaultEvent* event) { return row_of(event).certainty; });
    const WarningRow row = row_of(surest);
    const Events warnings = only(
        all, [&](const FaultEvent* event) { return cause_of(row_of(event).reason) == cause_of(row.reason); });

    RankIds who = between_ranks ? RankIds() : origins_of(warnings);
    if (row.reason == Reason::same_gpu) {
        const RankIds users = users_of_same_gpu(incident, warnings);
        std::ranges::move(users.empty() ? named_as_sharing(incident, warnings) : users,
                          std::back_inserter(who));
    }
    Verdict& verdict =
        verdicts.emplace_back(verdict_on(row.reason, {.who = std::move(who)}, {row.certainty}));
    const std::string variable =
        surest->origin.process
            ? explain_by_settings(incident.job, static_cast<ProcRef>(*surest->origin.process), row, verdict)
            : "";
    cite(verdict.details, warnings);

    // A setting that the whole job has is the fault of no rank or node.
    const bool all_warned =
        (incident.live || incident.world_size > 1) && std::ssize(verdict.culprits) >= incident.world_size;
    const bool of_settings = verdict.cause == Cause::bad_env || verdict.cause == Cause::wrong_interface;
    if (of_settings && (all_warned || all_launched_with_wrong(incident.job, variable))) {
        verdict.culprits.clear();
        verdict.subject.who.clear();
    }
}

}  // namespace

void setup_fault(const Incident& incident, Verdicts& verdicts) {
    add_surest_warning(incident, false, verdicts);
    add_surest_warning(incident, true, verdicts);
    for (const SetupFault& fault : incident.setup_faults) {
        Verdict& verdict = verdicts.emplace_back(
            verdict_on(fault.reason, {.who = fault.who, .value = fault.finding.summary}, fault.support));
        set_cause(verdict, cause_with_id(fault.finding.cause));
        verdict.next = advice_on(fault.finding);
    }
}

}  // namespace nccl_diag::rules
