#include "diagnose/logged/log_index.h"

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/condition.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

/// No process gets over these, though another of its threads may go on to log a success.
bool is_lasting(FaultKind kind) {
    return kind == FaultKind::link_failed || kind == FaultKind::gpu_error || kind == FaultKind::gpu_unclear ||
           kind == FaultKind::operations_differ || kind == FaultKind::killed || kind == FaultKind::exited ||
           kind == FaultKind::out_of_memory;
}

bool is_in_scope(const FaultEvent& event, LogIndex::Scope scope) {
    if (event.earlier_run != (scope == LogIndex::Scope::earlier_runs)) return false;
    // Slurm reports these only as it ends the step.
    const bool reported_late = event.kind == FaultKind::out_of_memory || event.kind == FaultKind::node_failed;
    // No cancellation brings these about, so they have only waited in a buffer.
    const bool of_setup = event.kind == FaultKind::warning || event.kind == FaultKind::init_refused ||
                          event.reason == Reason::cannot_lock_memory;
    // A full GPU's traceback may wait behind a collective until the job is ended.
    if (event.after_cancel && !reported_late && !of_setup && !is_out_of_gpu_memory(&event) &&
        event.kind != FaultKind::cancelled)
        return false;
    if (!event.survived || is_lasting(event.kind)) return true;
    return scope == LogIndex::Scope::survived_too && event.from_nccl &&
           event.kind != FaultKind::connect_retried;
}

/// Older watchdogs name no group. Their lines are of the whole job if ranks number as they do in it.
bool numbers_as_job(const CollectiveProgress& progress) {
    return progress.group.empty() && has_job_number(&progress);
}

bool share_a_rank(const GroupProgress& progress_reports) {
    std::map<int, const CollectiveProgress*> seen;
    return std::ranges::any_of(progress_reports, [&](const CollectiveProgress* progress) {
        const CollectiveProgress* first = seen.emplace(progress->rank, progress).first->second;
        return !progress->origin.rank && first->waits_in != progress->waits_in;
    });
}

}  // namespace

LogIndex::LogIndex(const JobView& job_view, Scope scope)
    : Incident{.job = job_view}, evidence(*job_view.evidence().log_evidence) {
    Events in_scope;
    for (const FaultEvent& event : evidence.events) {
        if (is_in_scope(event, scope)) in_scope.push_back(&event);
    }
    events = EventIndex(std::move(in_scope));
    lines_missing = evidence.lines_missing;
    if (scope == Scope::earlier_runs) return;
    progress_reports = evidence.progress_reports;
    outlived_init = !events.error_came_first() &&
                    std::ranges::any_of(progress_reports, [](const CollectiveProgress& progress) {
                        return progress.timed_out && progress.waits_in > first_collectives;
                    });
    world_size = evidence.world_size;
    workers = evidence.workers;
    if (!evidence.watched) procs = job.ranks();
}

bool has_job_number(const CollectiveProgress* progress) {
    return progress->origin.rank.value_or(progress->rank) == progress->rank;
}

bool is_waiting(const CollectiveProgress& progress) {
    return progress.waits_in != 0 || progress.timed_out || progress.pending != SiteKind::collective;
}

RankId member_of(const LogIndex& log, const CollectiveProgress& progress) {
    if (progress.origin.rank || progress.rank < 0) return progress.origin;
    if (progress.whole_job) return log.id_of_rank(progress.rank);
    if (progress.rank < std::ssize(progress.members)) return log.id_of_rank(progress.members[progress.rank]);
    return progress.origin;
}

std::vector<GroupProgress> groups_of(const LogIndex& log) {
    // Some releases give sibling groups one name, so their members tell them apart.
    std::map<std::pair<std::string, std::vector<int>>, GroupProgress> named;
    GroupProgress job;
    GroupProgress unnamed;
    for (const CollectiveProgress& progress : log.progress_reports) {
        if (progress.whole_job) {
            job.push_back(&progress);
        } else if (numbers_as_job(progress)) {
            unnamed.push_back(&progress);
        } else if (!progress.group.empty()) {
            named[{progress.group, progress.members}].push_back(&progress);
        }
    }
    std::vector<GroupProgress> groups;
    if (!job.empty()) groups.push_back(std::move(job));
    for (auto& [name, progress_reports] : named) {
        groups.push_back(std::move(progress_reports));
    }
    if (share_a_rank(unnamed)) return groups;
    // A rank may be ended between its timeout's line and the next, which names the group.
    for (GroupProgress& group : groups) {
        if (unnamed.empty() || !std::ranges::all_of(group, has_job_number)) continue;
        std::set<std::uint64_t> awaited;
        for (const CollectiveProgress* progress : group) {
            if (progress->waits_in != 0) awaited.insert(progress->waits_in);
        }
        std::erase_if(unnamed, [&](const CollectiveProgress* progress) {
            if (awaited.contains(progress->waits_in)) group.push_back(progress);
            return awaited.contains(progress->waits_in);
        });
    }
    if (!unnamed.empty()) groups.push_back(std::move(unnamed));
    return groups;
}

WaitSite site_of(const CollectiveProgress& progress) {
    return {.kind = progress.pending,
            .number = progress.waits_in,
            .comm = group_text(progress),
            .in_process_group = !progress.group.empty(),
            .called = progress.called};
}

void cite_stack(Details& details, const JobView& job, ProcRef id) {
    const Stacks* stacks = present_stacks(job.process(id));
    const ThreadStack* thread = stacks != nullptr ? leading_thread(*stacks) : nullptr;
    if (thread == nullptr) return;
    Quote quote = job.key_lines(id).stacks;
    quote.text = path_of(*thread);
    cite(details, quote, job.id_of(id));
}

void cite_timeouts(Details& details, const EventIndex& events) {
    const auto says_how_long = [](const FaultEvent* event) { return event->code != 0; };
    cite(details, preferring(events.of({FaultKind::timed_out, FaultKind::watchdog_stuck}), says_how_long));
}

}  // namespace nccl_diag
