#include <algorithm>
#include <cmath>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

/// Time zones differ by multiples of this, and a container's is often not its node's.
constexpr Seconds zone_step = 1800;
/// A job may print a few more steps between Slurm's warning and its end.
constexpr Seconds max_overrun = 120;

/// After this many other lines, the last step was of something that the program has long finished.
constexpr std::uint64_t max_lines_after_step = 30;

enum class Age { undated, recent, other_zone, old };

Age age_of(const Rhythm& lines, std::optional<Seconds> end) {
    if (!lines.time || !end || *end - *lines.time > 400 * 86400) return Age::undated;
    const Seconds gap = *end - *lines.time;
    if (gap < -max_overrun) return Age::undated;
    if (gap <= std::max({60.0, 5 * lines.usual_gap, 1.5 * lines.longest_gap})) return Age::recent;
    if (!lines.has_own_stamp) return Age::undated;
    const bool fits_a_zone =
        gap <= 14 * 3600 && std::fmod(gap + 2, zone_step) <= std::max(10.0, 2 * lines.usual_gap);
    return fits_a_zone ? Age::other_zone : Age::old;
}

/// Says whether the job was still advancing when it was ended, by the rhythm of its own lines.
void describe_progress(const LogEvidence& logs, std::optional<Seconds> end, Verdict& verdict) {
    const Rhythm &steps = logs.steps, &lines = logs.own_lines;
    const auto gap_of = [&](const Rhythm& some) {
        return std::max(0.0, end.value_or(0) - some.time.value_or(0));
    };
    const auto tell = [&](Detail::Kind kind, const Rhythm& some) {
        if (some.quote.text.empty()) return;
        verdict.details.push_back({kind, {.duration = gap_of(some), .period = some.usual_gap}});
        cite(verdict.details, some.quote, {});
    };
    const Age of_steps = age_of(steps, end);
    const Age of_lines = age_of(lines, end);
    if (of_steps == Age::recent)
        return tell(gap_of(steps) < 1 ? Detail::advanced_until_end : Detail::was_advancing, steps);
    if (of_steps == Age::undated && of_lines == Age::undated) {
        const bool step_is_near =
            !steps.quote.text.empty() && (steps.quote.file != lines.quote.file ||
                                          lines.quote.line < steps.quote.line + max_lines_after_step);
        return tell(Detail::undated, step_is_near ? steps : lines);
    }
    const bool wrote_later =
        of_lines != Age::undated && (of_steps == Age::undated || gap_of(lines) + 1 < gap_of(steps));
    const Rhythm& last = wrote_later ? lines : steps;
    const Age age = wrote_later ? of_lines : of_steps;
    if (age == Age::other_zone) return tell(Detail::may_be_zones, last);
    if (wrote_later && of_steps == Age::old) {
        tell(Detail::made_no_step, steps);
        if (steps.usual_gap != 0) verdict.next = {{Detail::find_why_silent}};
    }
    if (age == Age::recent) return tell(Detail::was_writing, last);
    tell(wrote_later || of_lines != Age::undated ? Detail::was_silent : Detail::made_no_step, last);
    if (last.usual_gap == 0) return;
    verdict.stalled_for = gap_of(last);
    verdict.next = {{Detail::find_why_silent}};
}

}  // namespace

/// Gives time-limit, preempted and cancelled. A watched step that was advancing stays healthy.
void ended_from_outside(const Incident& incident, Verdicts& verdicts) {
    const Events cancels = incident.events.of({FaultKind::cancelled});
    // Where Slurm says that it ended the step for a failure, its own SIGTERM did not come from outside.
    const bool has_failed = std::ranges::any_of(cancels, [](const FaultEvent* event) {
        return event->code == cancelled_from_outside && !event->reason;
    });
    const Events ends = only(cancels, [&](const FaultEvent* event) {
        return event->reason && !(has_failed && event->reason == Reason::terminated);
    });
    if (incident.live || ends.empty()) return;
    const FaultEvent& surest = *std::ranges::min(
        ends, {}, [](const FaultEvent* event) { return std::pair(event->reason, event->code); });
    Verdict& verdict = verdicts.emplace_back(
        verdict_on(surest.reason.value_or(Reason::cancelled), {},
                   {surest.code == cancelled_from_outside ? Certainty::proved : Certainty::likely}));
    cite(verdict.details, surest.quote, {});
    const Events dated = preferring(ends, [](const FaultEvent* event) { return event->time.has_value(); });
    if (const auto& logs = incident.job.evidence().log_evidence)
        describe_progress(*logs, surest.time ? surest.time : dated.front()->time, verdict);
}

}  // namespace nccl_diag::rules
