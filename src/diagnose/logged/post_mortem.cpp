#include "diagnose/logged/post_mortem.h"

#include <algorithm>

#include "diagnose/logged/endings.h"
#include "diagnose/logged/observations.h"
#include "diagnose/setups.h"

namespace nccl_diag {
namespace {

/// The first way in which the ranks' set-ups differ, unless the job shows no trouble or has got past it.
void observe_differences(LogIndex& log) {
    const JobView& job = log.job;
    // Ranks that have finished collectives together can live with their differences.
    const bool worked = std::ranges::any_of(
        log.progress_reports, [](const CollectiveProgress& progress) { return progress.waits_in > 1; });
    if (worked || (!log.events.shows_trouble() &&
                   std::ranges::none_of(log.procs, [&](ProcRef id) { return is_in_init(job.process(id)); })))
        return;
    const std::vector<SetupFault> faults = serious_differences(job, log.procs);
    if (faults.empty()) return;
    // A network or a release says more than the setting that may be behind it.
    SetupFault& fault =
        log.setup_faults.emplace_back(std::ranges::min(faults, {}, [](const SetupFault& each) {
            return std::pair(!each.finding.variable.empty(), !each.finding.is(Cause::transport_mismatch));
        }));
    fault.reason = Reason::software_differs;
    fault.support.certainty = Certainty::likely;
    const Quote KeyLines::*line = !fault.finding.variable.empty()             ? &KeyLines::progress
                                  : fault.finding.is(Cause::version_mismatch) ? &KeyLines::version
                                                                              : &KeyLines::network;
    const ProcRefs odd = procs_named(job, log.procs, fault.finding);
    const ProcRefs usual = only(log.procs, [&](ProcRef id) {
        return !std::ranges::binary_search(odd, id) && (job.key_lines(id).*line).line != 0;
    });
    // In a tie all are odd, and the first and the last are likely to be on different sides.
    const ProcRefs& others = usual.empty() ? odd : usual;
    for (const ProcRef id :
         {others.empty() ? log.procs.front() : others.front(), odd.empty() ? log.procs.back() : odd.back()}) {
        cite(fault.support.details, job.key_lines(id).*line, job.id_of(id));
    }
    cite(fault.support.details, only(log.events.all(), std::mem_fn(&FaultEvent::from_nccl)), 1);
}

LogIndex observed(const JobView& job, LogIndex::Scope scope) {
    LogIndex log(job, scope);
    observe_differences(log);
    log.deaths = deaths_in(log);
    for (const GroupProgress& group : groups_of(log)) {
        if (!log.disagreement) log.disagreement = disagreement_in(log, group);
    }
    // What ranks say of themselves counts for more than that some say nothing.
    observe_lag(log);
    if (!log.absence && !log.cycle) log.absence = missing_ranks(log);
    if (!log.absence && !log.cycle) log.absence = silent_ranks(log);
    log.open_wait = open_wait_in(log);
    return log;
}

bool is_ending(const Verdict& verdict) {
    return verdict.cause == Cause::time_limit || verdict.cause == Cause::preempted ||
           verdict.cause == Cause::cancelled;
}

void add_odd_hardware(const LogIndex& log, std::vector<Verdict>& findings) {
    const Events events = log.events.of({FaultKind::odd_hardware});
    if (events.empty()) return;
    findings.push_back(
        {.reason = Reason::gpu_worse_connected,
         .certainty = Certainty::possible,
         .culprits = {{.host = events.front()->origin.host, .device = events.front()->device}}});
    cite(findings.back().details, events);
}

void add_earlier_runs(const JobView& job, Diagnosis& diagnosis) {
    const int runs = job.evidence().log_evidence->earlier_runs;
    if (runs == 0) return;
    diagnosis.verdict.details.push_back({Detail::last_run, {.count = runs}});
    std::vector<Verdict> earlier = judge(observed(job, LogIndex::Scope::earlier_runs));
    if (earlier.empty() || is_ending(earlier.front())) return;
    earlier.front().when = Verdict::When::earlier_run;
    diagnosis.findings.push_back(std::move(earlier.front()));
}

/// How long the job stood still, as far as a timeout or the stamps of an init that was cancelled show it.
Seconds time_lost(const LogIndex& log) {
    Seconds longest = 0;
    for (const FaultEvent* event :
         log.events.of({FaultKind::timed_out, FaultKind::key_awaited, FaultKind::watchdog_stuck})) {
        longest = std::max(longest, static_cast<Seconds>(event->code));
    }
    const Evidence& evidence = log.job.evidence();
    if (longest != 0 || evidence.untimed || !log.events.has({FaultKind::cancelled})) return longest;
    Moment last;
    for (const ProcRef id : log.procs) {
        if (log.job.process(id).log.stage == InitStage::complete) return 0;
        last = std::max(last, log.job.process(id).advanced_at);
    }
    return evidence.now - last;
}

bool knows_only_the_place(const Verdict& verdict) {
    return verdict.cause == Cause::unknown || verdict.cause == Cause::init_stall ||
           verdict.cause == Cause::collective_stall;
}

std::vector<Verdict> verdicts_on(const LogIndex& log) {
    std::vector<Verdict> found = judge(log);
    if (std::optional<Verdict> healthy = ended_well(log)) {
        // A job may finish beside a GPU that has failed.
        std::erase_if(found, [](const Verdict& verdict) { return verdict.cause != Cause::gpu_error; });
        found.insert(found.begin(), std::move(*healthy));
        return found;
    }
    // One thread of a process may fail while another goes on to log a success.
    const auto says_little = [](const std::vector<Verdict>& verdicts) {
        return verdicts.empty() || knows_only_the_place(verdicts.front()) ||
               verdicts.front().cause == Cause::nccl_error;
    };
    if (says_little(found) && log.events.has({FaultKind::nccl_failed})) {
        std::vector<Verdict> second = judge(observed(log.job, LogIndex::Scope::survived_too));
        if (!says_little(second)) found = std::move(second);
    }
    if (found.empty()) found = {unknown_ending(log)};
    return found;
}

}  // namespace

Diagnosis post_mortem(const JobView& job) {
    const LogIndex log = observed(job, LogIndex::Scope::last_run);
    const std::vector<Verdict> found = verdicts_on(log);
    Diagnosis diagnosis{found.front(), {found.begin() + 1, found.end()}};
    Verdict& verdict = diagnosis.verdict;
    if (verdict.cause != Cause::unknown) verdict.stalled_for = std::max(verdict.stalled_for, time_lost(log));
    add_other_errors(log, verdict);
    add_odd_hardware(log, diagnosis.findings);
    add_earlier_runs(job, diagnosis);
    return diagnosis;
}

void add_log_evidence(const JobView& job, Diagnosis& diagnosis) {
    const LogIndex log = observed(job, LogIndex::Scope::last_run);
    Verdict& verdict = diagnosis.verdict;
    for (Verdict& logged : judge(log)) {
        // Dumps outlive a stall that has ended.
        const bool of_a_wait = logged.cause == Cause::rank_behind || logged.cause == Cause::rank_frozen ||
                               logged.cause == Cause::deadlock;
        if (is_ending(logged)) {
            // The step's own evidence says whether it was advancing, and the log only how it was ended.
            if (verdict.reason == Reason::no_fault) {
                verdict.subject.summary =
                    std::min(logged.reason, verdict.subject.summary.value_or(logged.reason));
            } else {
                verdict.details.push_back({Detail::summary, {.summary = logged.reason}});
            }
            verdict.details.push_back(logged.details.front());
            continue;
        }
        if (knows_only_the_place(logged) || (of_a_wait && verdict.cause == Cause::healthy)) continue;
        // When a rank makes Slurm kill the step, its agent may die before it has reported that rank's end.
        const bool explains_kill =
            verdict.reason == Reason::no_fault && verdict.subject.summary &&
            (logged.reason == Reason::mpi_aborted || logged.reason == Reason::mpi_not_finalized);
        // A step may be sound, and its job fail before NCCL starts or in a command that was not watched.
        if (knows_only_the_place(verdict) || verdict.reason == Reason::nccl_unused || explains_kill) {
            logged.stall_class = verdict.stall_class;
            logged.stalled_for = verdict.stalled_for;
            if (!verdict.details.empty())
                logged.details.insert(logged.details.begin(), verdict.details.front());
            verdict = std::move(logged);
        } else if (logged.cause == verdict.cause &&
                   (logged.culprits == verdict.culprits || logged.culprits.empty())) {
            verdict.details.insert(verdict.details.end(), logged.details.begin(), logged.details.end());
        } else if (!of_a_wait && (logged.cause != Cause::rank_died || verdict.cause == Cause::healthy)) {
            diagnosis.findings.push_back(std::move(logged));
        }
    }
    add_odd_hardware(log, diagnosis.findings);
}

}  // namespace nccl_diag
