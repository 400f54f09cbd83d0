#include "diagnose/policy.h"

#include <algorithm>

#include "diagnose/job_view.h"

namespace nccl_diag {
namespace {

/// Long enough for every agent to have reported twice.
constexpr Seconds proof_delay = 2;
/// A death is certain even while a peer that has aborted may recover, and a quick recovery needs no word.
constexpr Seconds time_to_recover = 3;
constexpr int notices_for_work = 12;
constexpr int notices_for_still_job = 3;

std::string key_of(const Verdict& verdict) {
    std::string key = std::string(id_of(verdict.cause)) + '@' + verdict.place;
    for (const Culprit& culprit : verdict.culprits) {
        key += ' ' + culprit.host + ':' + std::to_string(culprit.rank.value_or(-1));
    }
    return key;
}

/// Whether operations have advanced again among the ranks of the verdict, or their step has ended well. A
/// stall also vanishes when its waiters abort, die, sleep or drop out of sight, and that is not progress.
bool has_progressed(const Evidence& evidence, const Verdict& verdict, Moment since) {
    bool broke = false;
    bool all_succeeded = true;
    Moment last_seen;
    Moment last_init;
    Moment advanced;
    for (const Task& task : evidence.tasks) {
        all_succeeded = all_succeeded && task.contact == Contact::finished;
        const auto own = std::ranges::equal_range(verdict.stalled, task.id, {}, &ProcessId::task);
        const bool out_of_sight = task.contact != Contact::live && task.contact != Contact::finished;
        if (out_of_sight && (!own.empty() || verdict.stalled.empty()))
            last_seen = std::max(last_seen, task.heard_at);
        for (const Process& process : task.processes) {
            const bool failed = process.exit && process.exit->status != 0;
            all_succeeded = all_succeeded && !(failed && process.is_task);
            // Another job in the same step says nothing about this one.
            const bool concerned = verdict.stalled.empty() ||
                                   std::ranges::count(own, process.pid, &ProcessId::pid) != 0 ||
                                   (!own.empty() && process.started_at > since);
            if (!concerned) continue;
            broke = broke || (failed && process.exit->at >= since);
            for (const Communicator& comm : process.communicators) {
                const bool unsound = comm.error != 0 || comm.state == CommunicatorState::aborted;
                broke = broke || (unsound && comm.changed_at >= since);
                if (!is_sound(comm)) continue;
                last_init = std::max(last_init, comm.entered_at);
                advanced = std::max(advanced, comm.changed_at);
            }
        }
    }
    if (all_succeeded) return true;
    // Without a rank that has died, only a new communicator can work.
    if (broke || (verdict.cause == Cause::rank_died && verdict.certainty == Certainty::proved))
        return last_init > since;
    return advanced > std::max(since, last_seen);
}

/// A mismatch is usually followed by a hang, and one message tells of both. So it is held back until the
/// ranks have gone on for some seconds, or have stood still for as long as it takes to prove a hang. That is
/// a little over `notice`, for which a rank counts as working after the last thing that it did. In a
/// large step that proof takes too long to wait for.
bool may_yet_hang(const Evidence& evidence, Moment found_at) {
    constexpr Seconds time_to_halt = 3;
    constexpr Seconds time_to_prove = 13;
    const auto went_on = [&](const Task& task) {
        return std::ranges::any_of(task.processes, [&](const Process& process) {
            return !process.exit && process.advanced_at - found_at >= time_to_halt;
        });
    };
    return !evidence.over && !evidence.large &&
           evidence.now - found_at < std::min(time_to_prove, evidence.thresholds.notice + 3) &&
           std::ranges::none_of(evidence.tasks, went_on);
}

/// cuda-gdb is started shortly before the ranks are ended, and may yet name a culprit. The agent has a
/// deadline for it.
bool awaits_debugger(const Evidence& evidence) {
    return std::ranges::any_of(evidence.tasks, [](const Task& task) {
        return task.contact == Contact::live &&
               std::ranges::any_of(task.processes, [](const Process& process) {
                   return !process.exit && process.kernels && process.kernels->pending;
               });
    });
}

/// Whether it is certain that the operation can never finish, although the waiters may get out of it.
bool is_proved_fault(const Verdict& verdict) {
    using enum Cause;
    return verdict.certainty == Certainty::proved &&
           (verdict.cause == rank_died || verdict.cause == collective_mismatch ||
            verdict.cause == init_mismatch || verdict.cause == deadlock);
}

}  // namespace

Seconds reported_after(const Verdict& verdict, const Thresholds& thresholds) {
    const Seconds long_wait = notices_for_work * thresholds.notice;
    if (verdict.cause == Cause::job_stalled) return notices_for_still_job * thresholds.notice;
    // A debugger is left alone like work, but in a job it is most likely a forgotten breakpoint.
    if (verdict.stall_class == StallClass::working && verdict.subject.doing == Doing::in_debugger)
        return std::min(thresholds.notice, thresholds.limit.value_or(long_wait));
    switch (verdict.stall_class) {
        case StallClass::none:
            return 0;
        case StallClass::forever:
            return proof_delay;
        case StallClass::working:
            return std::min(long_wait, thresholds.limit.value_or(long_wait));
        case StallClass::unseen:
            return verdict.cause == Cause::rank_missing || !verdict.culprits.empty() ? thresholds.notice
                                                                                     : long_wait;
        case StallClass::stuck:
        case StallClass::idle:
            if (verdict.cause == Cause::collective_mismatch ||
                (verdict.stall_class == StallClass::stuck && is_proved_fault(verdict)))
                return std::min(time_to_recover, thresholds.notice);
            break;
    }
    return thresholds.notice;
}

std::optional<Seconds> ended_after(const Verdict& verdict, const Thresholds& thresholds) {
    if (!thresholds.may_end) return std::nullopt;
    switch (verdict.stall_class) {
        case StallClass::forever:
            return thresholds.grace;
        case StallClass::stuck:
            // A spare takes over sooner than a node that has gone silent, or a GPU that has failed, is likely
            // to come back.
            if (!thresholds.supervised || !thresholds.timeout || !thresholds.grace) return thresholds.timeout;
            if (verdict.cause == Cause::node_lost) return std::min(*thresholds.timeout, *thresholds.grace);
            if (verdict.cause == Cause::gpu_error)
                return std::min(*thresholds.timeout, std::max(thresholds.notice, *thresholds.grace));
            return thresholds.timeout;
        case StallClass::idle:
            return thresholds.idle_timeout;
        case StallClass::working:
            return thresholds.limit;
        case StallClass::none:
        case StallClass::unseen:
            break;
    }
    return std::nullopt;
}

bool is_note(const Verdict& verdict, const Thresholds& thresholds) {
    if (verdict.reason == Reason::never_exits) return true;
    return verdict.stall_class == StallClass::working &&
           !(thresholds.limit && verdict.stalled_for >= *thresholds.limit);
}

bool is_terminated(const Evidence& evidence) {
    return std::ranges::any_of(evidence.tasks,
                               [](const Task& task) { return task.terminated_at.has_value(); });
}

bool is_same_fault(const Verdict& one, const Verdict& other) {
    return one.cause == other.cause && one.culprits == other.culprits &&
           one.cost.value_or(Cost{}).first_step == other.cost.value_or(Cost{}).first_step;
}

std::vector<Verdict> Policy::new_notes(const Diagnosis& diagnosis, const Thresholds& thresholds) {
    std::vector<Verdict> notes;
    const auto add_if_new = [&](const Verdict& note) {
        // Work moves from line to line, so its place is no part of what makes a note new.
        // A later slowdown is new, whoever causes it.
        const std::string onset = std::to_string(note.cost.value_or(Cost{}).first_step);
        if (note.stalled_for >= reported_after(note, thresholds) &&
            notes_reported_.insert(onset + key_of({.cause = note.cause, .culprits = note.culprits})).second)
            notes.push_back(note);
    };
    if (is_note(diagnosis.verdict, thresholds)) add_if_new(diagnosis.verdict);
    for (const Verdict& finding : diagnosis.findings) {
        if (finding.stall_class == StallClass::working || finding.stall_class == StallClass::none)
            add_if_new(finding);
    }
    return notes;
}

/// A pause that recurs at the same place is reported again only once it is out of the ordinary, or near its
/// end.
bool Policy::is_known_pause(const Verdict& verdict, const Thresholds& thresholds) const {
    const auto longest = longest_pause_.find(key_of(verdict));
    if (longest == longest_pause_.end() || verdict.stall_class == StallClass::forever ||
        verdict.stall_class == StallClass::none)
        return false;
    const Seconds unusual = std::max(notices_for_work * thresholds.notice, 4 * longest->second);
    return verdict.stalled_for <
           std::min(unusual, ended_after(verdict, thresholds).value_or(2 * unusual) / 2);
}

/// Compares the latest diagnosis with the active verdict, the one that was last saved and still holds, and
/// says what to do about the difference.
///
/// One fault has one active verdict. A different verdict replaces it. A diagnosis that finds nothing
/// withdraws it only if the ranks have made progress, since a stall also vanishes from the ledgers when its
/// ranks abort or die. A verdict is reported once, and again only if it now leads to an earlier end, has led
/// to a hang or has found its line. Once the step has been signalled, all that follows is an effect, so a
/// verdict that was active then is the last.
Decision Policy::decide(const Evidence& evidence, const Diagnosis& diagnosis) {
    Decision decision;
    const Thresholds& thresholds = evidence.thresholds;
    const bool terminated = is_terminated(evidence);
    if (terminated && active_ && active_->awaits_hang) {
        decision.report = decision.save = active_->reported =
            is_same_fault(active_->verdict, diagnosis.verdict);
        active_->awaits_hang = false;
    }
    if (terminated && (active_ || !evidence.over)) return decision;
    decision.notes = new_notes(diagnosis, thresholds);

    const Verdict& verdict = diagnosis.verdict;
    const bool note = is_note(verdict, thresholds);
    const bool nothing_found =
        verdict.cause == Cause::healthy || (verdict.cause == Cause::unknown && !evidence.over);
    const bool same = active_ && is_same_fault(active_->verdict, verdict);
    const bool stall_passed = active_ && active_->verdict.stall_class != StallClass::none &&
                              verdict.cause != active_->verdict.cause &&
                              verdict.stall_class == StallClass::none &&
                              !is_note(active_->verdict, thresholds);
    if (active_ && (nothing_found || stall_passed || (note && !same))) {
        if (!has_progressed(evidence, active_->verdict, active_->since)) return decision;
        Seconds& longest = longest_pause_[key_of(active_->verdict)];
        longest = std::max(longest, active_->verdict.stalled_for);
        decision.withdraw = active_->reported;
        decision.save = true;
        active_.reset();
    }
    if (nothing_found) return decision;

    const std::optional<Seconds> deadline = ended_after(verdict, thresholds);
    const bool sooner = same && !note && deadline &&
                        *deadline < ended_after(active_->verdict, thresholds).value_or(*deadline + 1);
    const bool now_hangs =
        same && active_->verdict.stall_class == StallClass::none && verdict.stall_class != StallClass::none;
    // On a loaded node the culprit's stack may come after the verdict.
    const bool now_placed = same && verdict.stall_class != StallClass::none &&
                            active_->verdict.place.empty() && !verdict.place.empty();
    if (!same || sooner || now_hangs || now_placed) {
        active_ = ActiveVerdict{.verdict = verdict, .since = evidence.now};
        decision.save = true;
    }
    active_->verdict.stalled_for = verdict.stalled_for;
    decision.end =
        deadline && verdict.stalled_for >= *deadline && !evidence.over && !awaits_debugger(evidence);
    const bool only_saved = note || ((terminated || verdict.stalled_for > 0) &&
                                     verdict.cause == Cause::unknown && uses_nccl(evidence));
    active_->awaits_hang = verdict.cause == Cause::collective_mismatch &&
                           verdict.stall_class == StallClass::none && !active_->reported &&
                           may_yet_hang(evidence, active_->since);
    decision.report = !active_->reported && !only_saved && !active_->awaits_hang &&
                      (decision.end || !is_known_pause(verdict, thresholds));
    active_->reported = active_->reported || decision.report;
    decision.save = decision.save || decision.report || decision.end;
    if (decision.end) active_.reset();
    return decision;
}

std::optional<std::vector<std::string>> nodes_to_avoid(const Evidence& evidence, const Verdict& verdict) {
    if (verdict.requeue == Requeue::never) return std::nullopt;
    std::set<std::string> blamed;
    for (const Culprit& culprit : verdict.culprits) {
        if (verdict.requeue != Requeue::same_nodes && !culprit.host.empty()) blamed.insert(culprit.host);
    }
    const auto is_blamed = [&](const Task& task) { return blamed.contains(task.node); };
    if (verdict.requeue == Requeue::without_minority &&
        (blamed.empty() || std::ranges::all_of(evidence.tasks, is_blamed)))
        return std::nullopt;
    return std::vector(blamed.begin(), blamed.end());
}

}  // namespace nccl_diag
