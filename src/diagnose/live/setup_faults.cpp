#include <algorithm>
#include <csignal>

#include "diagnose/live/observations.h"
#include "diagnose/setups.h"

namespace nccl_diag {
namespace {

/// Settings that must agree trip a job early. After this many collectives they are no longer a likely cause.
constexpr std::uint64_t collectives_to_trust = 100;

bool was_handed_error(const JobView& job, const Process& process) {
    return std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
        return comm.error != 0 && comm.changed_at >= job.recovered_at();
    });
}

std::optional<Finding> fatal_finding(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    const bool bus_error = process.exit && process.exit->signal == SIGBUS;
    // The environment is recorded at the first call, which may be the one that asks for an id.
    const bool in_nccl =
        process.communicators.empty()
            ? !process.environment.empty()
            : was_handed_error(job, process) && !std::ranges::any_of(process.communicators, is_sound);
    if (checked_setup(job.at(id)) == nullptr || (!bus_error && !(in_nccl && process.log.events.empty())))
        return std::nullopt;
    for (const Finding& finding : own_findings(job, id)) {
        if (bus_error ? !finding.is(Cause::shm_exhausted) : finding.severity != Severity::error) continue;
        return finding;
    }
    return std::nullopt;
}

}  // namespace

bool has_failed(const JobView& job, ProcRef id) {
    const auto& exit = job.process(id).exit;
    const bool ended_itself =
        job.dead(id) && exit->at >= job.recovered_at() &&
        (exit->signal == SIGABRT || exit->signal == SIGBUS || (!exit->signal && exit->status != 0));
    return ended_itself || was_handed_error(job, job.process(id));
}

std::optional<SetupFault> wrong_setting(const JobView& job, const ProcRefs& ids) {
    std::optional<SetupFault> fault;
    for (const ProcRef id : ids) {
        const std::optional<Finding> finding = has_failed(job, id) ? fatal_finding(job, id) : std::nullopt;
        if (finding && !fault) fault = {.finding = *finding};
        if (finding && finding->cause == fault->finding.cause) fault->who.push_back(job.id_of(id));
    }
    if (!fault) return fault;
    const bool of_settings = fault->finding.is(Cause::bad_env) || fault->finding.is(Cause::wrong_interface);
    if (of_settings &&
        (fault->who.size() >= job.ranks().size() || all_launched_with_wrong(job, fault->finding.variable)))
        fault->who.clear();
    return fault;
}

void observe_differences(const ProcRefs& ids, Incident& incident) {
    const JobView& job = incident.job;
    const bool trusted = std::ranges::any_of(ids, [&](ProcRef id) {
        return std::ranges::any_of(job.process(id).communicators, [](const Communicator& comm) {
            return std::max(comm.calls.count, comm.launches.count) + comm.p2p_ops > collectives_to_trust;
        });
    });
    if (trusted) return;
    for (const ProcRefs& members : whole_communicators(job)) {
        if (std::ranges::none_of(members, [&](ProcRef id) { return std::ranges::binary_search(ids, id); }))
            continue;
        std::ranges::move(serious_differences(job, members), std::back_inserter(incident.setup_faults));
    }
}

void observe_clash(Reason clash, Incident& incident) {
    for (SetupFault& fault : serious_differences(incident.job, incident.job.ranks())) {
        if (!fault.finding.is(cause_of(clash))) continue;
        fault.reason = Reason::software_differs;
        cite(fault.support.details,
             only(incident.events.all(), [&](const FaultEvent* event) { return event->reason == clash; }), 1);
        incident.setup_faults.insert(incident.setup_faults.begin(), std::move(fault));
        return;
    }
}

}  // namespace nccl_diag
