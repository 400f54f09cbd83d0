#include "collector/verdict_handler.h"

#include <algorithm>

#include "debug_log/debug_log.h"
#include "diagnose/job_view.h"
#include "diagnose/live/refusal.h"
#include "evidence/roster.h"
#include "util/format.h"
#include "util/host_name.h"

namespace nccl_diag {
namespace {

constexpr Seconds min_between_saves = 30;
constexpr Seconds launch_record_timeout = 0.2;
constexpr Seconds save_timeout = 10;
constexpr Seconds last_save_timeout = 60;

/// A hung rank's handler for SIGTERM seldom gets to run, and under a supervisor the next attempt is waiting.
Seconds kill_wait_of(const StepLaunch& launch) {
    constexpr unsigned max_when_supervised = 4;
    return launch.settings.thresholds.supervised ? std::min(launch.kill_wait, max_when_supervised)
                                                 : launch.kill_wait;
}

/// Whether the settings check refused only some tasks. The others would wait for those for ever.
bool is_partly_refused(const Evidence& evidence) {
    const auto refused = std::ranges::count_if(evidence.tasks, was_refused);
    return !evidence.over && refused != 0 && refused != std::ssize(evidence.tasks);
}

/// Whether a task failed before the step was signalled, as it then is by srun's --kill-on-bad-exit.
bool has_failed_by_itself(const Evidence& evidence) {
    std::optional<Moment> signalled_at;
    for (const Task& task : evidence.tasks) {
        if (task.terminated_at)
            signalled_at = std::min(*task.terminated_at, signalled_at.value_or(*task.terminated_at));
    }
    const std::optional<Moment> killed_at = before_kill_of_step(evidence);
    return std::ranges::any_of(evidence.tasks, [&](const Task& task) {
        const auto own = std::ranges::find_if(task.processes, &Process::is_task);
        if (!has_failed(task) || !own->exit) return false;
        if (signalled_at) return !task.terminated_at && own->exit->at <= *signalled_at + heartbeat_period;
        return !killed_at || own->exit->at < *killed_at;
    });
}

}  // namespace

VerdictHandler::VerdictHandler(const CollectorOptions& options, EvidenceStore& store, AgentRegistry& agents,
                               RequestTracker& requests, Console& console, Notices& notices)
    : options_(options),
      store_(store),
      requests_(requests),
      console_(console),
      notices_(notices),
      launch_(options.command, options.step),
      writer_({options.settings.dir, options.step, options.key}),
      actions_(options),
      terminator_(options.control_fd, kill_wait_of(options), actions_, console, agents) {
    writer_.publish({options.step, this_host_name(), port_of(options.listen_fd), options.key});
}

void VerdictHandler::handle(Diagnosis diagnosis) {
    const auto would_print = [&] {
        const Decision trial = Policy(policy_).decide(evidence(), diagnosis);
        return trial.report || !trial.notes.empty();
    };
    if (requests_.holds_back(evidence(), diagnosis.verdict, would_print)) return;
    const Decision decision = policy_.decide(evidence(), diagnosis);
    // The next slowdown will take this one's place, so its whole cost is kept, and not the cost when it was
    // told.
    for (const Verdict& finding : diagnosis.findings) {
        if (finding.cost && finding.cost->ended) store_.remember(finding);
    }
    if (decision.save || !decision.notes.empty()) {
        carry_out(decision, std::move(diagnosis));
    } else {
        refresh_saved_stall(diagnosis);
    }
    // A snapshot is large, so it is kept only while its verdict stands.
    if (policy_.active_verdict() == nullptr) saved_.reset();
}

void VerdictHandler::handle_last(Diagnosis diagnosis) {
    const Decision decision = policy_.decide(evidence(), diagnosis);
    const Verdict* active = policy_.active_verdict();
    // A saved stall says more than the exits that followed it, so the last state must not replace it.
    const bool keeps_stall =
        active != nullptr && !decision.save &&
        (active->stall_class != StallClass::none || !is_same_fault(*active, diagnosis.verdict));
    if (decision.save || !decision.notes.empty()) {
        carry_out(decision, std::move(diagnosis));
    } else if (!keeps_stall && !terminator_.has_begun() && (uses_nccl(evidence()) || writer_.has_saved())) {
        save(snapshot(std::move(diagnosis)));
        console_.print_if_unsaved(saving_);
    }
    if (saved_) actions_.record_in_syslog(saved_->evidence, saved_->diagnosis);
    if (active == nullptr || !saved_ || is_note(*active, evidence().thresholds) ||
        !has_failed_by_itself(evidence()))
        return;
    last_fault_ = saved_->diagnosis.verdict;
    // A job that its owner has cancelled must stay cancelled.
    if (!is_terminated(evidence())) actions_.requeue_if_allowed(saved_, saving_);
}

const Verdict* VerdictHandler::failure() const {
    return terminator_.failure() != nullptr ? terminator_.failure() : last_fault_ ? &*last_fault_ : nullptr;
}

std::string VerdictHandler::folder() const {
    constexpr Seconds claim_timeout = 1;
    if (!saving_.folder) return {};
    if (saving_.folder->claimed().empty()) is_done_within(saving_.done, claim_timeout);
    return saving_.folder->claimed();
}

void VerdictHandler::close() {
    launch_.stop();
    writer_.seal(evidence());
    if (!options_.settings.asked) writer_.prune(options_.settings.keep);
    const bool written = writer_.close(save_timeout);
    if (!written)
        console_.print("the report is not saved yet: " + options_.settings.dir + " is slow or hangs");
    console_.drain(last_save_timeout);
    actions_.drain();
    if (written) return;
    release_stderr();
    writer_.close(last_save_timeout);
}

SharedSnapshot VerdictHandler::snapshot(Diagnosis diagnosis) {
    add_earlier_verdicts(evidence(), diagnosis);
    store_.set_launch(launch_.known(evidence().over ? launch_record_timeout : 0));
    return snapshot_of(evidence(), std::move(diagnosis));
}

void VerdictHandler::save(SharedSnapshot snapshot) {
    saved_ = std::move(snapshot);
    saving_ = writer_.save(saved_, evidence());
    saved_without_answers_ = requests_.awaits_answers(evidence());
}

void VerdictHandler::carry_out(const Decision& decision, Diagnosis diagnosis) {
    debug_log("decided on {}: save={} print={} withdraw={} end={} notes={}", id_of(diagnosis.verdict.cause),
              decision.save, decision.report, decision.withdraw, decision.end, decision.notes.size());
    const Verdict* active = policy_.active_verdict();
    // Once we have ended a stall, its saved report is replaced only by that of another fault.
    const bool is_fault = diagnosis.verdict.cause != Cause::healthy &&
                          diagnosis.verdict.cause != Cause::unknown &&
                          !is_note(diagnosis.verdict, evidence().thresholds);
    const bool saves = (active == nullptr || is_same_fault(*active, diagnosis.verdict)) &&
                       (is_fault || !terminator_.has_begun());
    if (decision.report) store_.remember(diagnosis.verdict);
    for (const Verdict& note : decision.notes) {
        store_.remember(note);
    }
    if (decision.report) notices_.print_setup(evidence(), true);
    if (decision.withdraw)
        console_.print(
            fmt::format("step {} has moved on, so the verdict above is withdrawn", evidence().step));
    std::optional<Seconds> ending_in =
        evidence().over ? std::nullopt : ended_after(diagnosis.verdict, evidence().thresholds);
    if (ending_in) *ending_in -= diagnosis.verdict.stalled_for;
    // Saving a large step takes longer than anyone should wait for its verdict.
    const bool prints_first = evidence().large;
    if (prints_first && decision.report) {
        console_.print_verdict_now(evidence(), diagnosis, writer_.report_path(), ending_in);
        if (saves) writer_.save_text(evidence(), diagnosis);
    }
    const auto print_notes = [&](const Saving& after) {
        for (const Verdict& note : decision.notes) {
            console_.print_note(evidence(), after, note);
        }
    };
    if (prints_first) print_notes({});
    const SharedSnapshot present = snapshot(std::move(diagnosis));
    if (saves) save(present);
    if (!prints_first) print_notes(saving_);
    const Verdict& verdict = present->diagnosis.verdict;
    if (decision.report) {
        prints_first ? console_.print_if_unsaved(saving_)
                     : console_.print_verdict(present, saving_, ending_in);
        requests_.dump_recorders(evidence(), verdict);
        actions_.run_hook(saving_, verdict);
    }
    if (decision.report && is_partly_refused(evidence())) {
        terminator_.begin(present, saving_, ", of which some tasks were refused");
    } else if (decision.end) {
        terminator_.begin(present, saving_,
                          fmt::format(" after {} without progress", duration_text(verdict.stalled_for)));
    }
}

/// Saves an ongoing stall again when late answers have come, and now and then to update its duration.
void VerdictHandler::refresh_saved_stall(const Diagnosis& diagnosis) {
    const Verdict* active = policy_.active_verdict();
    if (active == nullptr || active->stall_class == StallClass::none ||
        !is_same_fault(*active, diagnosis.verdict) || !saved_ || writer_.is_busy() ||
        is_terminated(evidence())) {
        return;
    }
    const bool answered = saved_without_answers_ && !requests_.awaits_answers(evidence());
    const Seconds period = std::max(min_between_saves, diagnosis.verdict.stalled_for / 10);
    if (answered || evidence().now - saved_->evidence.now >= period) save(snapshot(diagnosis));
}

}  // namespace nccl_diag
