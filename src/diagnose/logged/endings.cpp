#include "diagnose/logged/endings.h"

#include <algorithm>
#include <array>
#include <set>

#include "env/catalogue.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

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

std::optional<Verdict> closed_cleanly(const LogIndex& log) {
    const JobView& job = log.job;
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

std::optional<Verdict> said_to_have_finished(const LogIndex& log) {
    Events ends = log.events.of({FaultKind::finished});
    if (ends.empty()) return std::nullopt;
    std::ranges::reverse(ends);
    const FaultEvent& surest = *std::ranges::max(ends, {}, &FaultEvent::code);
    if (surest.code != said_by_launcher && !log.deaths.empty()) return std::nullopt;
    // A script's last words also follow a program that hung, and that `timeout` or the like has ended.
    if (surest.code == said_by_script && (log.absence || log.open_wait)) return std::nullopt;
    Verdict verdict{.reason = surest.code == said_by_launcher
                                  ? Reason::launcher_succeeded
                                  : surest.reason.value_or(Reason::says_it_finished),
                    .certainty = surest.code == said_by_script ? Certainty::possible : Certainty::likely};
    cite(verdict.details, surest.quote, {});
    return verdict;
}

/// Whether the two differ at most in their numbers, as one error does that several ranks print.
bool are_alike(std::string_view one, std::string_view other) {
    const auto words = [](std::string_view text) {
        std::string letters(text.substr(0, 120));
        std::erase_if(letters, is_digit);
        return letters.substr(0, 60);
    };
    return words(one) == words(other);
}

/// Quotes up to `max_count` of the events that say something new, the last ones first, under a heading.
void cite_new(Details& details, Detail::Kind heading, const Events& events, std::size_t max_count) {
    const std::size_t before = details.size();
    for (auto event = events.rbegin(); event != events.rend() && details.size() < before + max_count;
         ++event) {
        const auto says_it = [&](const Detail& detail) {
            return are_alike(detail.subject.quote.text, (*event)->quote.text);
        };
        if (std::ranges::none_of(details, says_it)) cite(details, (*event)->quote, (*event)->origin);
    }
    if (details.size() == before) return;
    details.push_back({heading});
    std::reverse(details.begin() + static_cast<std::ptrdiff_t>(before), details.end());
}

void cite_last_lines(const LogEvidence& logs, Details& details) {
    if (!logs.last_lines.empty()) details.push_back({Detail::last_lines});
    for (const Quote& line : logs.last_lines) {
        cite(details, line, {});
    }
}

}  // namespace

std::optional<Verdict> ended_well(const LogIndex& log) {
    if (std::ranges::any_of(log.events.all(), is_failure) || log.events.has({FaultKind::cancelled}) ||
        log.disagreement || log.evidence.still_runs)
        return std::nullopt;
    if (const Events runs = log.events.of({FaultKind::test_began, FaultKind::test_passed}); !runs.empty())
        return test_passed(log, runs);
    std::optional<Verdict> said = said_to_have_finished(log);
    if (said && said->reason == Reason::launcher_succeeded) return said;
    std::optional<Verdict> closed = closed_cleanly(log);
    return closed ? closed : said;
}

Verdict unknown_ending(const LogIndex& log) {
    const LogEvidence& logs = log.evidence;
    const Events failures = only(log.events.all(), is_failure);
    const bool is_empty = log.procs.empty() && logs.events.empty() && logs.last_lines.empty();
    Verdict verdict{.reason = log.events.has({FaultKind::test_wrong}) ? Reason::wrong_values
                              : !failures.empty()                     ? Reason::unexplained_error
                              : logs.still_runs                       ? Reason::job_still_runs
                              : is_empty                              ? Reason::nothing_logged
                                                                      : Reason::no_end_logged,
                    .certainty = Certainty::possible};
    // From 2.30 the lines of a clean end are in the subsystem DESTROY, which is off by default.
    const auto may_not_log_its_end = [&](ProcRef id) {
        const Process& process = log.job.process(id);
        return env::parse_version(process.log.version) >= env::Version{2, 30} && !is_done_with_nccl(process);
    };
    if (verdict.reason == Reason::no_end_logged && std::ranges::any_of(log.procs, may_not_log_its_end))
        verdict.next = {{Detail::end_not_logged}};
    verdict.next.push_back({!failures.empty() ? Detail::capture_more
                            : logs.still_runs ? Detail::usual_advice
                                              : Detail::find_ending});
    cite(verdict.details, log.events.of({FaultKind::warning, FaultKind::port_down}), 2);
    cite(verdict.details, failures);
    cite(verdict.details, log.events.of({FaultKind::cancelled}), 1);
    const Rhythm& step = logs.steps;
    if (!step.quote.text.empty() && failures.empty()) {
        const bool is_last = std::ranges::any_of(logs.last_lines, [&](const Quote& line) {
            return line.file == step.quote.file && line.line == step.quote.line;
        });
        verdict.details.push_back({is_last && !logs.still_runs ? Detail::was_at_work : Detail::last_step,
                                   {.period = step.usual_gap}});
        if (!is_last || logs.still_runs) cite(verdict.details, step.quote, {});
    }
    cite_last_lines(logs, verdict.details);
    if (logs.last_lines.empty() && !log.procs.empty())
        cite(verdict.details, log.job.key_lines(log.procs.back()).progress, log.job.id_of(log.procs.back()));
    return verdict;
}

void add_other_errors(const LogIndex& log, Verdict& verdict) {
    using enum FaultKind;
    const Events raised = log.events.of({exception});
    if (verdict.cause != Cause::healthy) {
        cite_new(verdict.details, Detail::other_errors, only(raised, is_out_of_gpu_memory), 1);
        cite_new(verdict.details, Detail::other_errors, raised, 2);
    }
    const bool lacks_reason = raised.empty() && !log.events.has({out_of_memory}) &&
                              (verdict.cause == Cause::unknown || verdict.cause == Cause::rank_died);
    if (lacks_reason) cite_new(verdict.details, Detail::other_errors, log.events.of({error_line}), 3);

    Events survived;
    for (const FaultEvent& event : log.evidence.events) {
        if (event.kind == exception && event.survived && !event.earlier_run && !event.after_cancel)
            survived.push_back(&event);
    }
    cite_new(verdict.details, Detail::went_on_after, preferring(survived, is_out_of_gpu_memory), 1);
    if (lacks_reason && verdict.cause == Cause::rank_died && !log.evidence.steps.quote.text.empty()) {
        verdict.details.push_back({Detail::last_step});
        cite(verdict.details, log.evidence.steps.quote, {});
    }
}

}  // namespace nccl_diag
