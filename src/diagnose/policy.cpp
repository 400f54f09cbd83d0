#include "diagnose/policy.h"

#include <algorithm>

#include "diagnose/condition.h"

namespace nccl_diag {
namespace {

/// Long enough for every agent to have reported twice.
constexpr Seconds proof_delay = 2;
/// A death is certain even while a peer that has aborted may recover, and a quick recovery needs no word.
constexpr Seconds time_to_recover = 3;
/// Work for less than this may be only a library's, as when PyTorch writes its flight recorder.
constexpr Seconds shortest_work = 3;
constexpr int patience_with_work = 12;

std::string key_of(const Verdict& verdict) {
    std::string key = std::string(id_of(verdict.cause)) + '@' + verdict.place;
    for (const Culprit& culprit : verdict.culprits) {
        key += ' ' + culprit.host + ':' + std::to_string(culprit.rank.value_or(-1));
    }
    return key;
}

bool is_terminated(const Evidence& evidence) {
    return std::ranges::any_of(evidence.tasks,
                               [](const Task& task) { return task.terminated_at.has_value(); });
}

/// A stall also vanishes when its waiters abort, die or drop out of sight. That is not progress.
bool has_moved_on(const Evidence& evidence, Moment since) {
    bool broke = false;
    bool all_succeeded = true;
    std::optional<Moment> lost_sight;
    Moment began_anew;
    Moment advanced;
    for (const Task& task : evidence.tasks) {
        const bool out_of_sight = task.contact != Contact::live && task.contact != Contact::finished;
        if (out_of_sight && task.heard_at + (shortest_wait + evidence.lag) >= since)
            lost_sight = std::max(lost_sight.value_or(since), task.heard_at);
        all_succeeded = all_succeeded && task.contact == Contact::finished;
        for (const Process& process : task.processes) {
            const bool failed = process.exit && process.exit->status != 0;
            broke = broke || (failed && process.exit->at >= since);
            all_succeeded = all_succeeded && !(failed && process.is_task);
            for (const Communicator& view : process.communicators) {
                const bool unsound = view.error != 0 || view.state == CommunicatorState::aborted;
                broke = broke || (unsound && view.changed_at >= since);
                if (!is_sound(view)) continue;
                began_anew = std::max(began_anew, view.entered_at);
                advanced = std::max(advanced, view.changed_at);
            }
        }
    }
    if (all_succeeded) return true;
    if (broke) return began_anew > since;
    return !lost_sight || advanced > *lost_sight;
}

/// Whether all that has happened since a verdict was a moment's work, which ended its stall at `vanished_at`.
bool only_stirred(const Evidence& evidence, Moment since, Moment vanished_at) {
    const Moment lasting = std::max(vanished_at, evidence.resumed_at) + shortest_work;
    const auto went_on = [&](const Process& process) {
        return process.advanced_at > since || last_work(process) > lasting;
    };
    return !evidence.over && std::ranges::none_of(evidence.tasks, [&](const Task& task) {
        return std::ranges::any_of(task.processes, went_on);
    });
}

}  // namespace

Seconds told_after(const Verdict& verdict, const Thresholds& thresholds) {
    const Seconds long_wait = patience_with_work * thresholds.notice;
    switch (verdict.hold) {
        case Hold::none:
            return 0;
        case Hold::forever:
            return proof_delay;
        case Hold::working:
            return std::min(long_wait, thresholds.limit.value_or(long_wait));
        case Hold::unseen:
            return verdict.cause == Cause::rank_missing || !verdict.culprits.empty() ? thresholds.notice
                                                                                     : long_wait;
        case Hold::stuck:
            if (verdict.cause == Cause::rank_died && verdict.certainty == Certainty::proved)
                return std::min(time_to_recover, thresholds.notice);
            break;
        case Hold::idle:
            break;
    }
    return thresholds.notice;
}

std::optional<Seconds> ended_after(const Verdict& verdict, const Thresholds& thresholds) {
    if (!thresholds.may_end) return std::nullopt;
    switch (verdict.hold) {
        case Hold::forever:
            return thresholds.grace;
        case Hold::stuck:
            return thresholds.timeout;
        case Hold::idle:
            return thresholds.idle_timeout;
        case Hold::working:
            return thresholds.limit;
        case Hold::none:
        case Hold::unseen:
            break;
    }
    return std::nullopt;
}

/// A pause that recurs at the same place is told again only once it is out of the ordinary, or near its end.
bool Policy::is_familiar(const Verdict& verdict, const Thresholds& thresholds) const {
    const auto longest = longest_pause_.find(key_of(verdict));
    if (longest == longest_pause_.end() || verdict.hold == Hold::forever || verdict.hold == Hold::none)
        return false;
    const Seconds unusual = std::max(patience_with_work * thresholds.notice, 4 * longest->second);
    return verdict.stalled_for <
           std::min(unusual, ended_after(verdict, thresholds).value_or(2 * unusual) / 2);
}

Decision Policy::decide(const Evidence& evidence, const Diagnosis& diagnosis) {
    Decision decision;
    const bool terminated = is_terminated(evidence);
    if (ended_ || (terminated && (standing_ || !evidence.over))) return decision;
    for (const Verdict& finding : diagnosis.findings) {
        const bool is_note = finding.hold == Hold::working || finding.hold == Hold::none;
        // Work moves from line to line, so its place is no part of what makes a note new.
        if (is_note &&
            notes_told_.insert(key_of({.cause = finding.cause, .culprits = finding.culprits})).second) {
            decision.notes.push_back(finding);
        }
    }

    const Verdict& verdict = diagnosis.verdict;
    const bool nothing_found =
        verdict.cause == Cause::healthy || (verdict.cause == Cause::unknown && !evidence.over);
    const bool stall_passed = standing_ && standing_->verdict.hold != Hold::none &&
                              verdict.hold == Hold::none && verdict.cause != standing_->verdict.cause;
    if (standing_ && (nothing_found || stall_passed)) {
        standing_->vanished_at = standing_->vanished_at.value_or(evidence.now);
        if (!has_moved_on(evidence, standing_->since) ||
            only_stirred(evidence, standing_->since, *standing_->vanished_at))
            return decision;
        Seconds& longest = longest_pause_[key_of(standing_->verdict)];
        longest = std::max(longest, standing_->verdict.stalled_for);
        decision.withdraw = standing_->told;
        decision.save = true;
        standing_.reset();
    }
    if (nothing_found) return decision;

    const std::optional<Seconds> deadline = ended_after(verdict, evidence.thresholds);
    const bool same = standing_ && standing_->verdict.cause == verdict.cause &&
                      standing_->verdict.culprits == verdict.culprits;
    // The same verdict is news again only if it now leads to an end that it did not before.
    const bool sooner =
        same && deadline &&
        *deadline < ended_after(standing_->verdict, evidence.thresholds).value_or(*deadline + 1);
    const bool now_hangs = same && standing_->verdict.hold == Hold::none && verdict.hold != Hold::none;
    if (!same || sooner || now_hangs) {
        standing_ = Standing{.verdict = verdict, .since = evidence.now};
        decision.save = true;
    }
    standing_->vanished_at.reset();
    standing_->verdict.stalled_for = verdict.stalled_for;
    decision.end = ended_ = deadline && verdict.stalled_for >= *deadline && !evidence.over;
    decision.tell = !standing_->told && (decision.end || !is_familiar(verdict, evidence.thresholds));
    standing_->told = standing_->told || decision.tell;
    decision.save = decision.save || decision.tell || decision.end;
    return decision;
}

}  // namespace nccl_diag
