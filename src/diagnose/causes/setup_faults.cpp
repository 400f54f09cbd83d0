#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "diagnose/causes.h"
#include "diagnose/setups.h"
#include "evidence/wording.h"

namespace nccl_diag {
namespace {

/// Settings that must agree trip a job early. After this many collectives they are no longer a likely cause.
constexpr std::uint64_t collectives_to_trust = 100;

bool was_told_of_error(const Scene& scene, const Process& process) {
    return std::ranges::any_of(process.communicators, [&](const Communicator& view) {
        return view.error != 0 && view.changed_at >= scene.recovered_at();
    });
}

bool ended_itself(const Scene& scene, SeatId id) {
    const auto& exit = scene.process(id).exit;
    return scene.dead(id) && exit->at >= scene.recovered_at() &&
           (exit->signal == SIGABRT || exit->signal == SIGBUS || (!exit->signal && exit->status != 0));
}

std::optional<Verdict> by_warning(const Scene& scene, SeatId id, const env::Findings& findings) {
    const Process& process = scene.process(id);
    for (const Event& event : process.log.events) {
        if (event.at < scene.recovered_at()) continue;
        auto verdict = setup_warning(event.text, process, &findings);
        if (!verdict || verdict->certainty == Certainty::possible) continue;
        verdict->details.push_back(fmt::format("NCCL told {}: {}", scene.short_name({id}), event.text));
        return verdict;
    }
    return std::nullopt;
}

/// For when NCCL's log is not to be had.
std::optional<Verdict> by_finding(const Scene& scene, SeatId id) {
    const Process& process = scene.process(id);
    const bool bus_error = process.exit && process.exit->signal == SIGBUS;
    // The environment is recorded at the first call, which may be the one that asks for an id.
    const bool in_nccl =
        process.communicators.empty()
            ? !process.environment.empty()
            : was_told_of_error(scene, process) && !std::ranges::any_of(process.communicators, is_sound);
    if (checked_setup(scene.seat(id)) == nullptr || (!bus_error && !(in_nccl && process.log.events.empty())))
        return std::nullopt;
    for (const env::Finding& finding : own_findings(scene.seat(id))) {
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
bool all_launched_with(const Scene& scene, const Verdict& verdict) {
    return std::ranges::all_of(scene.evidence().tasks, [&](const Task& task) {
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
SeatIds sharing_a_gpu(const Scene& scene, const SeatIds& failed) {
    std::map<std::pair<std::string, std::string>, SeatIds> users;
    for (const SeatId id : scene.ranks()) {
        const auto& gpus = scene.process(id).log.gpus;
        if (gpus.size() == 1) users[{scene.seat(id).host(), gpus.front()}].push_back(id);
    }
    SeatIds sharing;
    for (const auto& [gpu, ids] : users) {
        if (ids.size() > 1 && std::ranges::find_first_of(ids, failed) != ids.end())
            sharing.insert(sharing.end(), ids.begin(), ids.end());
    }
    sort_unique(sharing);
    return sharing.empty() ? failed : sharing;
}

std::optional<Verdict> mismatch_among(const Scene& scene, const SeatIds& ids,
                                      bool (*wanted)(const env::Finding&)) {
    for (const env::Finding& finding : compare_seats(scene, ids, env::Differences::grave)) {
        if (!wanted(finding)) continue;
        return Verdict{
            .cause = finding.cause,
            .certainty = finding.severity == env::Severity::error ? Certainty::proved : Certainty::likely,
            .summary = finding.message,
            .culprits = scene.culprits(seats_named(scene, ids, finding)),
            .next = {change_text(finding)}};
    }
    return std::nullopt;
}

bool is_logged_mismatch(const env::Finding& finding) {
    return (finding.cause == Cause::transport_mismatch && finding.variable.empty()) ||
           (finding.cause == Cause::version_mismatch && finding.severity == env::Severity::error);
}

/// Whoever notices a difference between ranks is not the one that differs.
void name_the_odd_ones(const Scene& scene, Verdict& verdict) {
    const auto wanted =
        verdict.cause == Cause::version_mismatch
            ? +[](const env::Finding& each) { return each.cause == Cause::version_mismatch; }
            : +[](const env::Finding& each) { return each.cause == Cause::transport_mismatch; };
    if (auto odd = mismatch_among(scene, scene.ranks(), wanted)) {
        verdict.summary = std::move(odd->summary);
        verdict.culprits = std::move(odd->culprits);
    }
}

}  // namespace

std::optional<Verdict> setup_failure(const Scene& scene, const SeatIds& ranks) {
    std::optional<Verdict> verdict;
    SeatIds failed;
    for (const SeatId id : ranks) {
        if (!was_told_of_error(scene, scene.process(id)) && !ended_itself(scene, id)) continue;
        const auto warned = by_warning(scene, id, {});
        const auto own = warned ? warned : by_finding(scene, id);
        if (!own || (verdict && own->cause != verdict->cause)) continue;
        failed.push_back(id);
        // Looking for the setting behind it is too slow to do for every rank.
        if (!verdict) verdict = warned ? by_warning(scene, id, own_findings(scene.seat(id))) : own;
    }
    if (!verdict) return std::nullopt;

    if (verdict->cause == Cause::transport_mismatch || verdict->summary.starts_with("ranks have different")) {
        name_the_odd_ones(scene, *verdict);
        return verdict;
    }
    if (verdict->cause == Cause::duplicate_gpu) failed = sharing_a_gpu(scene, failed);
    const bool of_settings = verdict->cause == Cause::bad_env || verdict->cause == Cause::wrong_interface;
    const bool everyone = failed.size() >= scene.ranks().size() || all_launched_with(scene, *verdict);
    if (of_settings && everyone) return verdict;
    verdict->summary = fmt::format("{}: {}", scene.name(failed), verdict->summary);
    verdict->culprits = scene.culprits(failed);
    return verdict;
}

std::optional<Verdict> setup_mismatch(const Scene& scene, const SeatIds& ranks, bool only_logged) {
    const bool trusted = std::ranges::any_of(ranks, [&](SeatId id) {
        return std::ranges::any_of(scene.process(id).communicators, [](const Communicator& view) {
            return std::max(view.calls.count, view.launches.count) + view.transfers > collectives_to_trust;
        });
    });
    if (trusted) return std::nullopt;
    const auto any = +[](const env::Finding&) { return true; };
    for (const SeatIds& members : whole_communicators(scene)) {
        if (std::ranges::none_of(members, [&](SeatId id) { return std::ranges::binary_search(ranks, id); }))
            continue;
        if (auto verdict = mismatch_among(scene, members, only_logged ? is_logged_mismatch : any))
            return verdict;
    }
    return std::nullopt;
}

std::optional<Verdict> failed_setup(const Scene& scene, const Stall& stall) {
    const SeatIds everyone = stall.everyone();
    std::optional<Verdict> verdict = setup_failure(scene, everyone);
    if (!verdict) return std::nullopt;
    const bool any_dead = std::ranges::any_of(everyone, [&](SeatId id) { return scene.dead(id); });
    const Verdict waits =
        blame(scene, stall, stall.roots, verdict->cause, any_dead ? Hold::forever : Hold::stuck);
    verdict->details.push_back(waits.details.front());
    verdict->hold = waits.hold;
    verdict->stalled_for = waits.stalled_for;
    return verdict;
}

}  // namespace nccl_diag
