#include "collector/collector.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "collector/admission.h"
#include "collector/unwatched.h"
#include "diagnose/causes.h"
#include "evidence/roster.h"
#include "protocol/brief.h"
#include "util/clock.h"
#include "util/format.h"
#include "util/host_name.h"

namespace nccl_diag {
namespace {

constexpr Seconds turn_period = 0.25;
/// Tasks mostly end together, and `run` should then return at once.
constexpr Seconds closing_period = 0.02;
constexpr Seconds closing_time = 1;
constexpr Seconds first_contact_timeout = 5;
constexpr Seconds silence_timeout = 6;
/// Deliberating takes about this share of the time, however large the step; more when a verdict is near.
constexpr double evaluation_share = 0.125;
constexpr double urgent_share = 0.5;
constexpr Seconds max_pause = 2.5;
constexpr Seconds max_own_gap = 2;
constexpr Seconds unreachable_after = 3;
/// How long a verdict waits for stacks and reach tests that have been asked for.
constexpr Seconds answer_wait_when_proved = 1.5;
constexpr Seconds answer_wait = 2.25;
constexpr Seconds min_between_saves = 30;
/// Two samples of each rank's activity.
constexpr Seconds status_sampling = 1.25;
constexpr Seconds status_timeout = 15;
constexpr Seconds goodbye_timeout = 1;
constexpr Seconds launch_record_timeout = 0.2;
constexpr Seconds save_timeout = 10;
constexpr Seconds last_save_timeout = 60;

CollectorAddress own_address(const CollectorOptions& options) {
    sockaddr_in6 bound{};
    socklen_t size = sizeof bound;
    getsockname(options.listen_fd, reinterpret_cast<sockaddr*>(&bound), &size);
    return {options.step, this_host_name(), ntohs(bound.sin6_port), options.key};
}

bool any_task(const Evidence& evidence, const auto& test) {
    return std::ranges::any_of(evidence.tasks, test);
}

/// The tasks that did start would wait for the others for ever.
bool is_partly_refused(const Evidence& evidence) {
    const auto refused = std::ranges::count_if(evidence.tasks, was_refused);
    return !evidence.over && refused != 0 && refused != std::ssize(evidence.tasks);
}

}  // namespace

Collector::Collector(CollectorOptions options)
    : options_(std::move(options)),
      began_at_(monotonic_seconds()),
      launch_(options_.command, options_.step),
      store_(options_.step, options_.settings.thresholds, options_.task_nodes),
      requests_([this](int task, const Message& message) { send(task, message); }),
      writer_({options_.settings.dir, options_.step, options_.key}),
      actions_(options_.settings, options_.step),
      terminator_(options_.control_fd, options_.kill_wait, actions_, console_,
                  [this](int task, const Message& message) { send(task, message); }),
      server_(options_.listen_fd, options_.control_fd, options_.key,
              {.received = [this](PeerId peer, Message message) { receive(peer, std::move(message)); },
               .closed = [this](PeerId peer) { on_disconnect(peer); }}) {}

Moment Collector::now() const {
    return {monotonic_seconds() - began_at_};
}

void Collector::run() {
    writer_.publish(own_address(options_));
    for (Seconds pause = turn_period; serve_for(pause), has_work();) {
        const Moment began = now();
        check_contact();
        if (!terminator_.is_urgent()) {
            setup_reporter_.report(evidence(), console_);
            evaluate();
            report_unwatched();
        }
        terminator_.advance(evidence());
        answer_status();
        pause = pause_after(now() - began);
    }
    finish();
}

Seconds Collector::pause_after(Seconds work) const {
    const bool closing = launcher_left_at_ && now() - *launcher_left_at_ < closing_time;
    const Seconds shortest = closing ? closing_period : turn_period;
    const Seconds least = std::clamp(work * (1 / urgent_share - 1), shortest, max_pause);
    if (awaiting_answers_since_ || terminator_.is_urgent() || !status_queries_.empty()) return least;
    const Seconds usual =
        std::clamp(work * (1 / evaluation_share - 1), shortest + evidence().lag / 2, max_pause);
    if (!next_due_) return usual;
    // One more turn before it is due must not still be under way then.
    const Seconds left = *next_due_ - now();
    return left < usual + work + least ? std::max(left, least) : usual;
}

/// A script may call `nccl-diag run` again. Such a task then waits for our launcher, which must not wait for
/// it.
bool Collector::may_be_in_next_run(const Task& task, bool any_failed) const {
    const Task& first = evidence().tasks.front();
    const auto has_joined = [&](const Process& process) { return is_in_a_communicator_of(process, first); };
    if (replaced_.contains(task.id) && std::ranges::none_of(task.processes, has_joined)) return true;
    return !any_failed && ended_without_nccl(first);
}

/// srun outlives its tasks, but `nccl-diag run` is one of them.
bool Collector::has_work() {
    if (!server_.launcher_gone()) return true;
    const Moment left_at = launcher_left_at_.emplace(launcher_left_at_.value_or(now()));
    const bool failed = any_task(evidence(), has_failed);
    const Seconds linger = failed ? options_.linger_after_failure : options_.linger;
    const bool starting = now().seconds < first_contact_timeout;
    const auto is_awaited = [&](const Task& task) {
        if (may_be_in_next_run(task, failed)) return false;
        if (task.contact == Contact::never) return starting;
        if (task.contact == Contact::finished || task.contact == Contact::lost) return false;
        return failed || now() - task.heard_at < silence_timeout + evidence().lag;
    };
    return now() - left_at < linger && !is_terminated(evidence()) &&
           std::ranges::any_of(evidence().tasks, is_awaited);
}

void Collector::serve_for(Seconds duration) {
    const Moment due = now() + duration;
    server_.serve_for(duration);
    if (now() - due > max_own_gap) store_.resume(now());
}

void Collector::receive(PeerId peer, Message message) {
    if (auto* update = std::get_if<Update>(&message)) return receive_update(peer, std::move(*update));
    if (const auto* request = std::get_if<StatusRequest>(&message)) {
        requests_.request_from_all(evidence(), request->stacks);
        status_queries_.push_back({peer, now() + (status_sampling + evidence().lag), now() + status_timeout});
    }
}

void Collector::receive_update(PeerId peer, Update update) {
    const int task = update.task.id;
    if (!task_of_.contains(peer) && (rejected_.contains(peer) || !admit(peer, update))) return;
    requests_.on_update(update);
    if (!store_.take(std::move(update), now())) return;
    if (!task_of_.emplace(peer, task).second) return;
    if (const PeerId earlier = std::exchange(peer_of_[task], peer); earlier != PeerId::none) {
        task_of_.erase(earlier);
        server_.disconnect(earlier);
    }
    requests_.on_connect(task);
    terminator_.on_connect(task);
}

/// Judges a connection by its first update.
bool Collector::admit(PeerId peer, const Update& first) {
    const int task = first.task.id;
    const bool contested = store_.is_of_another_run(first);
    const Admission admission = contested ? admission_of(evidence(), first.task) : Admission::replace;
    if (admission == Admission::other_job && !std::exchange(shares_port_, true)) {
        store_.forbid_ending();
        console_.print(
            fmt::format("another job reports to step {} too, so it will not be ended. Give each job a "
                        "--master-port of its own",
                        options_.step));
        drop_unproved_tasks();
    }
    const bool unproved =
        shares_port_ && (task != 0 || contested) && !is_proved_member(evidence(), first.task);
    if (unproved || admission == Admission::other_job || admission == Admission::retry) {
        reject(peer);
        return false;
    }
    if (!contested) return true;
    if (admission == Admission::restart && !std::exchange(reported_restart_, true))
        console_.print(fmt::format("task {} failed and has been started again", task));
    // Either of the two may be ours: the first was late for the run before, or this is early for the next.
    store_.forget(task);
    replaced_.insert(task);
    return true;
}

/// Once two jobs call, a task that is not proved to be ours counts as out of sight until it is.
void Collector::drop_unproved_tasks() {
    const std::vector<bool> members = proved_members(evidence());
    for (int task = 0; task < std::ssize(members); ++task) {
        if (members[task]) continue;
        if (const auto peer = peer_of_.extract(task)) {
            task_of_.erase(peer.mapped());
            reject(peer.mapped());
        }
        store_.forget(task);
    }
    store_.excuse_unconnected_tasks();
}

void Collector::reject(PeerId peer) {
    rejected_.insert(peer);
    server_.send(peer, Reject{});
}

void Collector::on_disconnect(PeerId peer) {
    rejected_.erase(peer);
    const auto known = task_of_.extract(peer);
    if (!known) return;
    peer_of_.erase(known.mapped());
    store_.on_disconnect(known.mapped());
}

void Collector::send(int task, const Message& message) {
    if (const auto peer = peer_of_.find(task); peer != peer_of_.end()) server_.send(peer->second, message);
}

void Collector::check_contact() {
    if (!terminator_.ends_whole_step()) store_.forget_outlived_signals(options_.kill_wait);
    if (server_.has_missed_clients()) store_.excuse_unconnected_tasks();
    for (const int task : store_.advance(now())) {
        const auto peer = peer_of_.find(task);
        if (peer == peer_of_.end()) continue;
        store_.set_unreachable(task, server_.is_unresponsive(peer->second, unreachable_after));
        server_.send(peer->second, Ping{});
    }
}

void Collector::evaluate() {
    Assessment assessment = assess(evidence());
    store_.pin_histories(assessment.requests.keep_histories);
    if (!is_terminated(evidence())) requests_.request(evidence(), assessment.requests);
    note_next_due(assessment.pending);
    if (should_await_answers(assessment.diagnosis)) return;
    const Decision decision = policy_.decide(evidence(), assessment.diagnosis);
    if (decision.save || !decision.notes.empty()) {
        carry_out(decision, std::move(assessment.diagnosis));
    } else {
        refresh_saved_stall(assessment.diagnosis);
    }
    // It is as large as the evidence itself.
    if (policy_.active_verdict() == nullptr) saved_.reset();
}

void Collector::note_next_due(const std::vector<Verdict>& pending) {
    next_due_.reset();
    for (const Verdict& verdict : pending) {
        const Seconds left = told_after(verdict, evidence().thresholds) - verdict.stalled_for;
        // Stacks are asked for in between, so that they are there in time.
        const Moment due = evidence().now + (left > request_lead ? left - request_lead : left);
        next_due_ = std::min(next_due_.value_or(due), due);
    }
}

/// What is about to be said may change with the answers, and reads better with them.
bool Collector::should_await_answers(const Diagnosis& diagnosis) {
    const bool news = requests_.awaits_answers(evidence()) && [&] {
        const Decision trial = Policy(policy_).decide(evidence(), diagnosis);
        return trial.tell || !trial.notes.empty();
    }();
    if (!news) {
        awaiting_answers_since_.reset();
        return false;
    }
    const Moment since = awaiting_answers_since_.value_or(evidence().now);
    const bool proved = diagnosis.verdict.stall_class == StallClass::forever;
    const bool keeps_waiting = evidence().now - since < (proved ? answer_wait_when_proved : answer_wait);
    awaiting_answers_since_ = keeps_waiting ? std::optional(since) : std::nullopt;
    return keeps_waiting;
}

SharedSnapshot Collector::snapshot(Diagnosis diagnosis) {
    add_earlier_verdicts(evidence(), diagnosis);
    Snapshot present{evidence(), std::move(diagnosis)};
    present.evidence.launch = launch_.known(evidence().over ? launch_record_timeout : 0);
    return shared(evidence().over ? without_detail(std::move(present)) : std::move(present));
}

void Collector::save(SharedSnapshot snapshot) {
    saved_ = std::move(snapshot);
    saving_ = writer_.save(saved_);
    saved_without_answers_ = requests_.awaits_answers(evidence());
}

void Collector::carry_out(const Decision& decision, Diagnosis diagnosis) {
    const Verdict* active = policy_.active_verdict();
    // The report of a stall that we have ended gives way only to another fault.
    const bool is_fault = diagnosis.verdict.cause != Cause::healthy &&
                          diagnosis.verdict.cause != Cause::unknown &&
                          !is_note(diagnosis.verdict, evidence().thresholds);
    const bool keeps_verdict = (active == nullptr || is_same_fault(*active, diagnosis.verdict)) &&
                               (is_fault || !terminator_.has_begun());
    if (decision.tell) store_.remember(diagnosis.verdict);
    for (const Verdict& note : decision.notes) {
        store_.remember(note);
    }
    if (decision.tell) setup_reporter_.report(evidence(), console_, true);
    if (decision.withdraw)
        console_.print(fmt::format("step {} has moved on, so the verdict above is withdrawn", options_.step));
    std::optional<Seconds> ending_in =
        evidence().over ? std::nullopt : ended_after(diagnosis.verdict, evidence().thresholds);
    if (ending_in) *ending_in -= diagnosis.verdict.stalled_for;
    // Copying and saving a large step take longer than anyone should wait for its verdict.
    const bool reports_first = decision.tell && evidence().large;
    if (reports_first) {
        console_.print_verdict_now(evidence(), diagnosis, writer_.report_path(), ending_in);
        if (keeps_verdict) writer_.save_text(evidence(), diagnosis);
    }
    const SharedSnapshot present = snapshot(std::move(diagnosis));
    if (keeps_verdict) save(present);
    for (const Verdict& note : decision.notes) {
        console_.print_note(present, saving_, note);
    }
    const Verdict& verdict = present->diagnosis.verdict;
    if (decision.tell) {
        reports_first ? console_.print_if_unsaved(saving_)
                      : console_.print_verdict(present, saving_, ending_in);
        requests_.dump_recorders(evidence(), verdict);
        actions_.run_hook(saving_, verdict);
    }
    if (decision.tell && is_partly_refused(evidence())) {
        terminator_.begin(present, saving_, ", of which some tasks were refused");
    } else if (decision.end) {
        terminator_.begin(present, saving_,
                          fmt::format(" after {} without progress", duration_text(verdict.stalled_for)));
    }
}

/// The saved stall gains the answers that came late, and keeps up with how long it has lasted.
void Collector::refresh_saved_stall(const Diagnosis& diagnosis) {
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

void Collector::report_unwatched() {
    const auto tell = [this](const std::string& line) {
        if (!line.empty()) console_.print(line);
        return !line.empty();
    };
    reported_unwatched_ =
        reported_unwatched_ || (server_.was_full() && tell(too_few_descriptors_text(evidence())));
    reported_unwatched_ = reported_unwatched_ || (!evidence().over && tell(unwatched_tasks_text(evidence())));
    reported_unprobed_ =
        reported_unprobed_ || tell(unprobed_ranks_text(evidence(), options_.settings.probe != Probe::off));
}

void Collector::answer_status() {
    std::erase_if(status_queries_, [this](const StatusQuery& query) {
        const Moment at = evidence().now;
        if (at < query.earliest || (at < query.latest && requests_.awaits_answers(evidence()))) return false;
        server_.send(query.peer, StatusReply{evidence()});
        return true;
    });
}

void Collector::finish() {
    const Moment deadline = now() + (goodbye_timeout + evidence().lag);
    const auto is_live = [](const Task& task) { return task.contact == Contact::live; };
    do {
        server_.serve_for(0.002);
    } while (any_task(evidence(), is_live) && now() < deadline);
    for (const Task& task : evidence().tasks) {
        if (is_live(task) && may_be_in_next_run(task, false)) send(task.id, Reject{});
    }
    store_.advance(now());
    store_.forget_outlived_signals(options_.kill_wait);
    store_.end_step();

    const bool launched =
        any_task(evidence(), [](const Task& task) { return task.contact != Contact::never; }) ||
        evidence().now.seconds >= evidence().thresholds.notice;
    terminator_.finish(evidence());
    if (launched && !terminator_.ends_whole_step()) {
        report_unwatched();
        setup_reporter_.report(evidence(), console_);
        Diagnosis diagnosis = assess(evidence()).diagnosis;
        const Decision decision = policy_.decide(evidence(), diagnosis);
        const Verdict* active = policy_.active_verdict();
        const bool keeps_stall =
            active != nullptr && !decision.save &&
            (active->stall_class != StallClass::none || !is_same_fault(*active, diagnosis.verdict));
        if (decision.save || !decision.notes.empty()) {
            carry_out(decision, std::move(diagnosis));
        } else if (!keeps_stall && !terminator_.has_begun() &&
                   (uses_nccl(evidence()) || writer_.has_saved())) {
            save(snapshot(std::move(diagnosis)));
            console_.print_if_unsaved(saving_);
        }
        if (saved_) actions_.record_in_syslog(saved_->evidence, saved_->diagnosis);
        // A job that its owner has cancelled must stay cancelled.
        const bool failed = any_task(evidence(), has_failed) && !is_terminated(evidence());
        if (active != nullptr && saved_ && failed && !is_note(*active, evidence().thresholds))
            actions_.requeue_if_allowed(saved_, saving_);
    }
    launch_.stop();
    writer_.seal(evidence());
    const bool written = writer_.close(save_timeout);
    if (!written)
        console_.print("the report is not saved yet: " + options_.settings.dir + " is slow or hangs");
    console_.drain(last_save_timeout);
    actions_.drain();
    if (written) return;
    release_stderr();
    writer_.close(last_save_timeout);
}

}  // namespace nccl_diag
