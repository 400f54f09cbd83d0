#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "diagnose/causes.h"
#include "diagnose/setups.h"

namespace nccl_diag {
namespace {

/// Settings that must agree trip a job early. After this many collectives they are no longer a likely cause.
constexpr std::uint64_t collectives_to_trust = 100;

bool was_told_of_error(const JobView& job, const Process& process) {
    return std::ranges::any_of(process.communicators, [&](const Communicator& comm) {
        return comm.error != 0 && comm.changed_at >= job.recovered_at();
    });
}

bool ended_itself(const JobView& job, ProcRef id) {
    const auto& exit = job.process(id).exit;
    return job.dead(id) && exit->at >= job.recovered_at() &&
           (exit->signal == SIGABRT || exit->signal == SIGBUS || (!exit->signal && exit->status != 0));
}

std::optional<Verdict> by_warning(const JobView& job, ProcRef id, const env::Findings& findings) {
    const Process& process = job.process(id);
    for (const Event& event : process.log.events) {
        if (event.at < job.recovered_at()) continue;
        auto verdict = setup_warning(event.text, process, &findings);
        if (!verdict || verdict->certainty == Certainty::possible) continue;
        verdict->details.push_back(fmt::format("NCCL told {}: {}", job.short_name({id}), event.text));
        return verdict;
    }
    return std::nullopt;
}

/// For when NCCL's log is not to be had.
std::optional<Verdict> by_finding(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    const bool bus_error = process.exit && process.exit->signal == SIGBUS;
    // The environment is recorded at the first call, which may be the one that asks for an id.
    const bool in_nccl =
        process.communicators.empty()
            ? !process.environment.empty()
            : was_told_of_error(job, process) && !std::ranges::any_of(process.communicators, is_sound);
    if (checked_setup(job.at(id)) == nullptr || (!bus_error && !(in_nccl && process.log.events.empty())))
        return std::nullopt;
    for (const env::Finding& finding : own_findings(job.at(id))) {
        if (bus_error ? finding.cause != Cause::shm_exhausted : finding.severity != env::Severity::error)
            continue;
        return Verdict{.cause = finding.cause,
                       .certainty = Certainty::likely,
                       .summary = finding.message,
                       .next = {change_text(finding)}};
    }
    return std::nullopt;
}

/// Rank 0 is the first to use NCCL, and so the only one to fail on a setting that all have.
bool all_launched_with(const JobView& job, const Verdict& verdict) {
    return std::ranges::all_of(job.evidence().tasks, [&](const Task& task) {
        return task.setup && std::ranges::any_of(task.setup->findings, [&](const env::Finding& finding) {
                   const std::string& told =
                       verdict.details.empty() ? verdict.summary : verdict.details.front();
                   const auto setting = [](const std::string& text) {
                       return text.substr(0, text.find(": "));
                   };
                   return !finding.variable.empty() && setting(finding.message) == setting(told);
               });
    });
}

/// The ranks that have a GPU in common with another, where their logs tell.
ProcRefs sharing_a_gpu(const JobView& job, const ProcRefs& failed) {
    std::map<std::pair<std::string, std::string>, ProcRefs> users;
    for (const ProcRef id : job.ranks()) {
        const auto& gpus = job.process(id).log.gpus;
        if (gpus.size() == 1) users[{job.at(id).host(), gpus.front()}].push_back(id);
    }
    ProcRefs sharing;
    for (const auto& [gpu, ids] : users) {
        if (ids.size() > 1 && std::ranges::find_first_of(ids, failed) != ids.end())
            sharing.insert(sharing.end(), ids.begin(), ids.end());
    }
    sort_unique(sharing);
    return sharing.empty() ? failed : sharing;
}

std::optional<Verdict> mismatch_among(const JobView& job, const ProcRefs& ids,
                                      bool (*wanted)(const env::Finding&)) {
    for (const env::Finding& finding : compare_procs(job, ids, env::Differences::grave)) {
        if (!wanted(finding)) continue;
        return Verdict{
            .cause = finding.cause,
            .certainty = finding.severity == env::Severity::error ? Certainty::proved : Certainty::likely,
            .summary = finding.message,
            .culprits = job.culprits(procs_named(job, ids, finding)),
            .next = {change_text(finding)}};
    }
    return std::nullopt;
}

bool is_logged_mismatch(const env::Finding& finding) {
    return (finding.cause == Cause::transport_mismatch && finding.variable.empty()) ||
           (finding.cause == Cause::version_mismatch && finding.severity == env::Severity::error);
}

/// Whoever notices a difference between ranks is not the one that differs.
void name_the_odd_ones(const JobView& job, Verdict& verdict) {
    const auto wanted =
        verdict.cause == Cause::version_mismatch
            ? +[](const env::Finding& each) { return each.cause == Cause::version_mismatch; }
            : +[](const env::Finding& each) { return each.cause == Cause::transport_mismatch; };
    if (auto odd = mismatch_among(job, job.ranks(), wanted)) {
        verdict.summary = std::move(odd->summary);
        verdict.culprits = std::move(odd->culprits);
    }
}

}  // namespace

std::optional<Verdict> setup_failure(const JobView& job, const ProcRefs& ranks) {
    std::optional<Verdict> verdict;
    ProcRefs failed;
    for (const ProcRef id : ranks) {
        if (!was_told_of_error(job, job.process(id)) && !ended_itself(job, id)) continue;
        const auto warned = by_warning(job, id, {});
        const auto own = warned ? warned : by_finding(job, id);
        if (!own || (verdict && own->cause != verdict->cause)) continue;
        failed.push_back(id);
        // Looking for the setting behind it is too slow to do for every rank.
        if (!verdict) verdict = warned ? by_warning(job, id, own_findings(job.at(id))) : own;
    }
    if (!verdict) return std::nullopt;

    if (verdict->cause == Cause::transport_mismatch || verdict->summary.starts_with("ranks have different")) {
        name_the_odd_ones(job, *verdict);
        return verdict;
    }
    if (verdict->cause == Cause::duplicate_gpu) failed = sharing_a_gpu(job, failed);
    const bool of_settings = verdict->cause == Cause::bad_env || verdict->cause == Cause::wrong_interface;
    const bool everyone = failed.size() >= job.ranks().size() || all_launched_with(job, *verdict);
    if (of_settings && everyone) return verdict;
    verdict->summary = fmt::format("{}: {}", job.name(failed), verdict->summary);
    verdict->culprits = job.culprits(failed);
    return verdict;
}

std::optional<Verdict> setup_mismatch(const JobView& job, const ProcRefs& ranks, bool only_logged) {
    const bool trusted = std::ranges::any_of(ranks, [&](ProcRef id) {
        return std::ranges::any_of(job.process(id).communicators, [](const Communicator& comm) {
            return std::max(comm.calls.count, comm.launches.count) + comm.p2p_ops > collectives_to_trust;
        });
    });
    if (trusted) return std::nullopt;
    const auto any = +[](const env::Finding&) { return true; };
    for (const ProcRefs& members : whole_communicators(job)) {
        if (std::ranges::none_of(members, [&](ProcRef id) { return std::ranges::binary_search(ranks, id); }))
            continue;
        if (auto verdict = mismatch_among(job, members, only_logged ? is_logged_mismatch : any))
            return verdict;
    }
    return std::nullopt;
}

std::optional<Verdict> failed_setup(const JobView& job, const Stall& stall) {
    const ProcRefs everyone = stall.everyone();
    std::optional<Verdict> verdict = setup_failure(job, everyone);
    if (!verdict) return std::nullopt;
    const bool any_dead = std::ranges::any_of(everyone, [&](ProcRef id) { return job.dead(id); });
    const Verdict waits =
        blame(job, stall, stall.roots, verdict->cause, any_dead ? StallClass::forever : StallClass::stuck);
    verdict->details.push_back(waits.details.front());
    verdict->stall_class = waits.stall_class;
    verdict->stalled_for = waits.stalled_for;
    return verdict;
}

}  // namespace nccl_diag
