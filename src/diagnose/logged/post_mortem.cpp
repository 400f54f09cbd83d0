#include "diagnose/logged/post_mortem.h"

#include <algorithm>
#include <array>
#include <set>

#include "diagnose/logged/observations.h"
#include "diagnose/setups.h"
#include "env/catalogue.h"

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
            return std::pair(!each.finding.variable.empty(), each.finding.cause != Cause::transport_mismatch);
        }));
    fault.reason = Reason::software_differs;
    fault.support.certainty = Certainty::likely;
    const Quote KeyLines::*line = !fault.finding.variable.empty()                  ? &KeyLines::progress
                                  : fault.finding.cause == Cause::version_mismatch ? &KeyLines::version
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

bool is_failure(const FaultEvent* event) {
    constexpr std::array kinds{FaultKind::exited, FaultKind::killed, FaultKind::out_of_memory,
                               FaultKind::node_failed, FaultKind::test_wrong};
    // NCCL warns of closed connections as ranks leave at the end.
    const bool at_exit = event->kind == FaultKind::peer_closed && event->from_nccl;
    return (is_complaint(event) && !at_exit) || std::ranges::count(kinds, event->kind) != 0 ||
           is_uncaught(event);
}

bool is_under_way(const Process& process) {
    return is_in_init(process) || (!process.communicators.empty() && !is_done_with_nccl(process));
}

/// Whether every test that began has passed, and no other program began after the last.
std::optional<Verdict> test_passed(const LogIndex& log, const Events& runs) {
    const JobView& job = log.job;
    const auto passed = std::ranges::count(runs, FaultKind::test_passed, &FaultEvent::kind);
    const bool all_passed = runs.back()->kind == FaultKind::test_passed && 2 * passed >= std::ssize(runs);
    const bool ends_are_logged =
        std::ranges::any_of(log.procs, [&](ProcRef id) { return is_done_with_nccl(job.process(id)); });
    const bool another_began = std::ranges::any_of(log.procs, [&](ProcRef id) {
        const Process& process = job.process(id);
        const Quote& last = job.key_lines(id).progress;
        if (last.file != runs.back()->quote.file)
            return is_in_init(process) || (ends_are_logged && is_under_way(process));
        return is_under_way(process) && last.line > runs.back()->quote.line;
    });
    if (!all_passed || another_began) return std::nullopt;
    Verdict verdict{.reason = Reason::test_passed};
    cite(verdict.details, {runs.back()});
    return verdict;
}

/// Only an end that the files show: a test that passed, or every rank closing all its communicators.
std::optional<Verdict> ended_well(const LogIndex& log) {
    const JobView& job = log.job;
    if (std::ranges::any_of(log.events.all(), is_failure) || log.events.has({FaultKind::cancelled}) ||
        log.disagreement)
        return std::nullopt;
    if (const Events runs = log.events.of({FaultKind::test_began, FaultKind::test_passed}); !runs.empty())
        return test_passed(log, runs);

    const ProcRefs users =
        only(log.procs, [&](ProcRef id) { return !job.process(id).communicators.empty(); });
    if (users.empty() || log.lines_missing ||
        std::ranges::any_of(log.procs, [&](ProcRef id) { return is_under_way(job.process(id)); }))
        return std::nullopt;
    // A program may close its communicators as an exception unwinds, and print the traceback afterwards.
    const Quote& closed = job.key_lines(users.back()).progress;
    if (std::ranges::any_of(log.events.of({FaultKind::exception}), [&](const FaultEvent* event) {
            return event->quote.file == closed.file && event->quote.line > closed.line;
        }))
        return std::nullopt;
    std::set<int> ranks;
    int size = log.world_size;
    for (const ProcRef id : users) {
        for (const Communicator& comm : job.process(id).communicators) {
            ranks.insert(comm.rank);
            size = std::max(size, comm.size);
        }
    }
    if (std::ssize(ranks) < size) return std::nullopt;
    Verdict verdict{.reason = Reason::closed_cleanly, .certainty = Certainty::likely};
    cite(verdict.details, closed, job.id_of(users.back()));
    return verdict;
}

Verdict too_little(const LogIndex& log) {
    const Events failures = only(log.events.all(), [](const FaultEvent* event) {
        return is_failure(event) || event->kind == FaultKind::exception;
    });
    Verdict verdict{.reason = log.events.has({FaultKind::test_wrong})         ? Reason::wrong_values
                              : !failures.empty()                             ? Reason::unexplained_error
                              : log.events.has({FaultKind::cancelled})        ? Reason::cancelled
                              : log.procs.empty() && log.events.all().empty() ? Reason::nothing_logged
                                                                              : Reason::no_end_logged,
                    .certainty = Certainty::possible};
    // From 2.30 the lines of a clean end are in the subsystem DESTROY, which is off by default.
    const auto may_not_log_its_end = [&](ProcRef id) {
        const Process& process = log.job.process(id);
        return env::parse_version(process.log.version) >= env::Version{2, 30} && !is_done_with_nccl(process);
    };
    if (failures.empty() && std::ranges::any_of(log.procs, may_not_log_its_end))
        verdict.next = {{Detail::end_not_logged}};
    verdict.next.push_back({Detail::capture_more});
    cite(verdict.details, log.events.of({FaultKind::warning, FaultKind::port_down}), 2);
    cite(verdict.details, failures);
    cite(verdict.details, log.events.of({FaultKind::cancelled}), 1);
    return verdict;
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
    if (earlier.empty()) return;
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
    if ((found.empty() || knows_only_the_place(found.front())) && log.events.has({FaultKind::nccl_failed})) {
        std::vector<Verdict> second = judge(observed(log.job, LogIndex::Scope::survived_too));
        if (!second.empty() && !knows_only_the_place(second.front())) found = std::move(second);
    }
    if (found.empty()) found = {too_little(log)};
    return found;
}

}  // namespace

Diagnosis post_mortem(const JobView& job) {
    const LogIndex log = observed(job, LogIndex::Scope::last_run);
    const std::vector<Verdict> found = verdicts_on(log);
    Diagnosis diagnosis{found.front(), {found.begin() + 1, found.end()}};
    if (diagnosis.verdict.cause != Cause::unknown) diagnosis.verdict.stalled_for = time_lost(log);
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
        if (knows_only_the_place(logged) || (of_a_wait && verdict.cause == Cause::healthy)) continue;
        if (knows_only_the_place(verdict)) {
            logged.stall_class = verdict.stall_class;
            logged.stalled_for = verdict.stalled_for;
            if (!verdict.details.empty())
                logged.details.insert(logged.details.begin(), verdict.details.front());
            verdict = std::move(logged);
        } else if (logged.cause == verdict.cause &&
                   (logged.culprits == verdict.culprits || logged.culprits.empty())) {
            verdict.details.insert(verdict.details.end(), logged.details.begin(), logged.details.end());
        } else if (!of_a_wait && logged.cause != Cause::rank_died) {
            diagnosis.findings.push_back(std::move(logged));
        }
    }
    add_odd_hardware(log, diagnosis.findings);
}

}  // namespace nccl_diag
