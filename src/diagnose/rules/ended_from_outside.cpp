#include <algorithm>
#include <cmath>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

/// Time zones differ by multiples of this, and a container's is often not its node's.
constexpr Seconds zone_step = 1800;
/// A job may print a few more steps between Slurm's warning and its end.
constexpr Seconds max_overrun = 120;

/// Says whether the job was still advancing when it was ended, by the rhythm of its own lines.
void describe_last_step(const LastStep& step, const FaultEvent& end, Verdict& verdict) {
    if (step.quote.text.empty()) return;
    const Seconds gap = step.time && end.time ? *end.time - *step.time : -2 * max_overrun;
    const Seconds usual_pause = std::max({60.0, 5 * step.usual_gap, 1.5 * step.longest_gap});
    const bool stamps_agree = gap > -max_overrun && gap < 400 * 86400;
    const bool is_silent = step.next_line == 0 || (step.quote.file == end.quote.file && step.next_line > end.quote.line);

    Detail::Kind kind = is_silent ? Detail::was_silent : Detail::made_no_step;
    if (!stamps_agree || (gap > usual_pause && !step.has_own_stamp)) {
        kind = Detail::step_undated;
    } else if (gap <= usual_pause) {
        kind = gap < 1 ? Detail::advanced_until_end : Detail::was_advancing;
    } else if (gap <= 14 * 3600 && std::fmod(gap + 2, zone_step) <= std::max(10.0, 2 * step.usual_gap)) {
        kind = Detail::may_be_zones;
    } else if (step.usual_gap != 0) {
        verdict.stalled_for = gap;
        verdict.next = {{Detail::find_why_silent}};
    }
    verdict.details.push_back({kind, {.duration = gap, .period = step.usual_gap}});
    cite(verdict.details, step.quote, {});
}

}  // namespace

/// Gives time-limit, preempted and cancelled. A watched step that was advancing stays healthy.
void ended_from_outside(const Incident& incident, Verdicts& verdicts) {
    const Events ends = only(incident.events.of({FaultKind::cancelled}),
                             [](const FaultEvent* event) { return event->reason.has_value(); });
    if (incident.live || ends.empty()) return;
    const FaultEvent& surest = *std::ranges::min(ends, {}, [](const FaultEvent* event) {
        return std::pair(event->reason, event->code);
    });
    Verdict& verdict = verdicts.emplace_back(
        verdict_on(surest.reason.value_or(Reason::cancelled), {},
                   {surest.code == cancelled_from_outside ? Certainty::proved : Certainty::likely}));
    cite(verdict.details, surest.quote, {});
    const Events dated = preferring(ends, [](const FaultEvent* event) { return event->time.has_value(); });
    if (const auto& logs = incident.job.evidence().log_evidence)
        describe_last_step(logs->last_step, surest.time ? surest : *dated.front(), verdict);
}

}  // namespace nccl_diag::rules
