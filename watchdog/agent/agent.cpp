#include "agent/agent.h"

#include <malloc.h>
#include <sys/socket.h>

#include <cstdio>
#include <ctime>

#include "agent/local_evidence.h"
#include "agent/measurement.h"
#include "evidence/roster.h"
#include "host/interfaces.h"
#include "host/versions.h"
#include "util/files.h"
#include "util/host_name.h"

namespace nccl_diag {
namespace {

constexpr Seconds fast_poll_period = 0.05;
constexpr Seconds max_gap = 2;
constexpr Seconds frequent_sampling_time = 15;
constexpr Seconds max_measure_period = 4.5;
constexpr Seconds max_measure_period_when_idle = 15;
constexpr double measure_share_of_core = 0.0008;
constexpr Seconds stall_to_save = 10;
constexpr int max_doublings = 5;
constexpr Seconds wait_for_collector = 10;
/// PyTorch looks at its pipe once a second.
constexpr Seconds dump_timeout = 4;

Seconds cpu_used() {
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

/// When any of the task's NCCL processes last advanced or worked; `now` if it has none.
Moment last_active(const ProcessTree& tree, Moment now) {
    std::optional<Moment> last;
    for (const WatchedProcess& watched : tree.processes()) {
        if (!watched.alive() || !watched.process.nccl_loaded) continue;
        const std::optional<Activity> seen = watched.meter.activity();
        if (!seen) return now;
        last = std::max({last, std::optional(seen->since), seen->computed_at, seen->children_at,
                         seen->files_at, seen->network_at});
    }
    return last.value_or(now);
}

}  // namespace

Agent::Agent(AgentOptions options)
    : options_(std::move(options)),
      began_at_(clock_now()),
      setup_check_(options_),
      tree_(options_, began_at_),
      link_(options_.collector, options_.key, options_.task),
      exit_socket_(options_.exit_fd),
      task_{.id = options_.task,
            .node = options_.node,
            .hostname = this_host_name(),
            .contact = Contact::live,
            .versions = node_versions()},
      schedule_(options_.task_count),
      awake_at_(began_at_),
      resumed_at_(began_at_),
      heard_exit_(!exit_socket_) {}

bool Agent::task_runs() {
    return tree_.task().alive() || (options_.wait_for_children && remaining_.any(tree_));
}

void Agent::run() {
    while (task_runs()) {
        turn(clock_now() + heartbeat_period);
    }
    finish();
}

PollSet Agent::wait(Moment latest) const {
    PollSet polled;
    polled.add(signals_.descriptor());
    if (!heard_exit_) polled.add(exit_socket_.get());
    tree_.watch(polled);
    link_.watch(polled);
    setup_check_.watch(polled);
    if (listener_) polled.add(listener_->descriptor());
    if (attempts_) attempts_->watch(polled);
    if (round_) round_->watch(polled);
    polled.wait(std::min({latest, look_at_, heartbeat_at_}));
    return polled;
}

void Agent::turn(Moment latest) {
    const PollSet polled = wait(latest);
    resume_timer_.keep_awake(tree_.task().process, awake_at_);
    const Moment now = clock_now();
    notice_gap(now);
    if (polled.ready(exit_socket_.get())) read_exit_status(now);
    if (now >= look_at_ || now >= heartbeat_at_ || tree_.ready(polled)) refresh(now);
    if (polled.ready(signals_.descriptor())) urgent_ |= signals_.drain(task_, now);
    converse(polled, now);
    tend_end_request(now);
    tend_network(polled, now);
    if (setup_check_.advance(tree_, now)) setup_unsent_ = urgent_ = true;
    if (connection_number_ == 0 && now - began_at_ > wait_for_collector) setup_check_.print_findings();
    if (task_runs()) {
        if (now >= measure_at_ && !urgent_) measure(now);
        tend_capture(now);
        tend_own_evidence(now);
    }
    if (urgent_ || now >= heartbeat_at_) publish(false);
}

void Agent::turn_until(const std::function<bool()>& done, Seconds limit) {
    const Moment deadline = clock_now() + limit;
    while (!done() && clock_now() < deadline) {
        turn(deadline);
    }
}

void Agent::notice_gap(Moment now) {
    const Seconds gap = now - std::exchange(awake_at_, now);
    if (gap <= max_gap) return;
    urgent_ = true;
    // If a rank has run meanwhile, the agent alone was held up, and the job's waits have gone on.
    const auto ran = [&](const WatchedProcess& watched) { return watched.ran_during(gap); };
    if (std::ranges::none_of(tree_.processes(), ran)) {
        woke_ = true;
        resumed_at_ = now;
        for (WatchedProcess& watched : tree_.processes()) {
            watched.interrupt(now);
        }
    }
    // The next report must not pass off what the ranks did before the gap as what they do now.
    if (task_runs()) measure(now);
}

void Agent::read_exit_status(Moment now) {
    int status = 0;
    heard_exit_ = true;
    if (read(exit_socket_.get(), &status, sizeof status) != sizeof status) return;
    urgent_ |= tree_.task().alive();
    tree_.set_task_status(status, now);
    look_at_ = now;
}

void Agent::refresh(Moment now) {
    const ProcessTree::Changes changes =
        tree_.refresh(now, detail_since_.has_value(), round_ && round_->with_stacks());
    give_up_on_corrupt_ledger();
    follow_devices(tree_, devices_, now);
    urgent_ |= changes.urgent;
    int ranks = 0;
    Moment advanced_at;
    for (const WatchedProcess& watched : tree_.processes()) {
        signals_.note_advance(watched.process.advanced_at);
        advanced_at = std::max(advanced_at, watched.process.advanced_at);
        if (watched.alive() && (watched.process.declared_rank || uses_nccl(watched.process))) ++ranks;
    }
    schedule_.note(ranks, advanced_at);
    if (changes.adopted) measure_at_ = std::min(measure_at_, now + heartbeat_period);
    if (changes.more_expected) fast_poll_until_ = now + heartbeat_period;
    if (terminator_ && !all_ended_) all_ended_ = terminator_->advance(now);
    const bool behind = std::ranges::any_of(
        tree_.processes(), [](const WatchedProcess& watched) { return watched.log.behind(); });
    // In steady state the heartbeat is the only reason to wake.
    const bool more_expected = now < fast_poll_until_ || !task_runs();
    look_at_ = now + (behind ? 0.002 : more_expected ? fast_poll_period : 2 * heartbeat_period);
}

/// To report it could blame a healthy rank, and so could leaving it out.
void Agent::give_up_on_corrupt_ledger() {
    if (gave_up_ || std::ranges::none_of(tree_.processes(), &WatchedProcess::has_corrupt_ledger)) return;
    gave_up_ = true;
    link_.abandon();
    std::fprintf(stderr,
                 "nccl-diag: task %d goes on unwatched: the program has overwritten the probe's memory. Look "
                 "for a write out of bounds\n",
                 task_.id);
}

void Agent::measure(Moment now) {
    const Seconds before = cpu_used();
    measure_task(tree_, devices_, detail_since_.has_value());
    if (detail_since_) devices_.check(now);
    const bool closely = detail_since_ && now - *detail_since_ < frequent_sampling_time;
    const Seconds affordable = (cpu_used() - before) / measure_share_of_core;
    // A task that has just started may lose a worker at any moment.
    const Seconds longest = std::max(std::clamp((now - began_at_) / 4, heartbeat_period, max_measure_period),
                                     std::min(now - last_active(tree_, now), max_measure_period_when_idle));
    const Seconds period = closely ? heartbeat_period : std::min(std::max(affordable, 1.0), longest);
    measure_at_ = now + (period - fast_poll_period);
}

void Agent::converse(const PollSet& polled, Moment now) {
    for (Message& message : link_.exchange(polled, now)) {
        handle(message, now);
    }
    if (!link_.connected() && stall_record_ != StallRecord::awaiting_stacks) set_detail(false, now);
    if (link_.connection_number() == connection_number_) return;
    connection_number_ = link_.connection_number();
    delta_ = {};
    setup_unsent_ = true;
    task_.interfaces = network_interfaces();
    urgent_ = true;
}

void Agent::handle(Message& message, Moment now) {
    if (const auto* detail = std::get_if<SampleInDetail>(&message)) {
        set_detail(detail->on, now);
    } else if (const auto* capture = std::get_if<Capture>(&message)) {
        capture_asked_ = capture->number;
        stacks_wanted_ = true;
    } else if (auto* reach = std::get_if<RunConnectTests>(&message)) {
        attempts_.emplace(std::move(reach->targets), now);
    } else if (std::holds_alternative<SendFullState>(message)) {
        full_state_ = urgent_ = true;
    } else if (std::holds_alternative<DumpRecorders>(message)) {
        if (!ras_dump_) ras_dump_.emplace(options_, tree_, RecorderDump::Recorder::ras);
    } else if (auto* end = std::get_if<Terminate>(&message)) {
        if (end->dump_first)
            last_dumps_.emplace(options_, tree_, RecorderDump::Recorder::flight_recorder, end->pids);
        dumps_due_at_ = now + dump_timeout;
        end_request_ = std::move(*end);
    }
}

void Agent::tend_end_request(Moment now) {
    if (!end_request_ || (last_dumps_ && !last_dumps_->finished() && now < dumps_due_at_)) return;
    const Terminate request = *std::exchange(end_request_, std::nullopt);
    last_dumps_.reset();
    if (terminator_ && terminator_->scope() == Terminator::Scope::task) return;
    const bool whole_task = request.pids.empty();
    std::vector<int> roots;
    for (WatchedProcess& watched : tree_.processes()) {
        if (!watched.alive() || (!whole_task && std::ranges::count(request.pids, watched.process.pid) == 0))
            continue;
        roots.push_back(watched.process.pid);
        watched.process.ended_by_us |= !whole_task;
    }
    if (whole_task) {
        signals_.note_termination(task_, now);
        ::send(exit_socket_.get(), "E", 1, MSG_NOSIGNAL | MSG_DONTWAIT);  // `run` must then not exit 0.
    }
    terminator_.emplace(roots, whole_task ? Terminator::Scope::task : Terminator::Scope::ranks,
                        now + request.kill_wait);
    all_ended_ = false;
    urgent_ = true;
}

void Agent::set_detail(bool on, Moment now) {
    if (on == detail_since_.has_value()) return;
    detail_since_ = on ? std::optional(now) : std::nullopt;
    full_state_ = false;
    listener_.reset();
    attempts_.reset();
    task_.connect_tests.clear();
    if (on) task_.interfaces = network_interfaces();
    task_.connect_test_port = on ? listener_.emplace().port() : 0;
    refresh(now);
    measure(now);
    urgent_ = true;
}

void Agent::tend_network(const PollSet& polled, Moment now) {
    if (listener_ && polled.ready(listener_->descriptor())) listener_->accept_and_close();
    auto results = attempts_ ? attempts_->results(now) : std::nullopt;
    if (!results) return;
    task_.connect_tests = std::move(*results);
    attempts_.reset();
    urgent_ = true;
}

void Agent::tend_capture(Moment now) {
    if (round_ && round_->finished()) {
        const bool with_stacks = round_->with_stacks();
        if (with_stacks) {
            refresh(now);
            measure(now);
            devices_.check(now);
            capture_answered_ = capture_begun_;
            urgent_ = true;
        }
        if (round_) round_->record(tree_, devices_, now);
        round_.reset();
    }
    // ECC errors count from a first reading, which a job that is over in a moment does without.
    if (!gpu_baseline_at_ && used_nccl()) gpu_baseline_at_ = now + 3;
    if (stacks_wanted_ && !(round_ && round_->with_stacks())) {
        measure(now);
        round_.emplace(tree_, true);
        capture_begun_ = capture_asked_;
        stacks_wanted_ = false;
        gpus_read_ = true;
    } else if (!gpus_read_ && gpu_baseline_at_ && now >= *gpu_baseline_at_) {
        devices_.count_drops(now);
        round_.emplace(tree_, false);
        gpus_read_ = true;
    }
}

void Agent::tend_saver() {
    if (saver_ && saver_->finished()) stall_is_on_disk_ = std::exchange(saver_, nullptr)->result() == "";
}

void Agent::tend_own_evidence(Moment now) {
    tend_saver();
    if (ras_dump_ && ras_dump_->finished()) ras_dump_.reset();
    // An earlier stall may have been only a checkpoint, so each that is saved doubles our patience.
    const Seconds patience = stall_to_save * (1 << std::min(stalls_saved_, max_doublings));
    const bool stalled = std::ranges::any_of(tree_.processes(), [&](const WatchedProcess& watched) {
        return now - std::max(watched.process.advanced_at, resumed_at_) >= patience &&
               has_open_communicator(watched.process);
    });
    if (stall_record_ == StallRecord::saved && std::ranges::all_of(tree_.processes(), [&](auto& watched) {
            return !has_open_communicator(watched.process) ||
                   now - watched.process.advanced_at < stall_to_save;
        })) {
        stall_record_ = StallRecord::none;
    }
    if (gave_up_) return;
    if (stall_record_ == StallRecord::none && !link_.connected() && stalled) {
        task_.interfaces = network_interfaces();
        set_detail(true, now);
        stacks_wanted_ = true;
        stall_record_ = StallRecord::awaiting_stacks;
    } else if (stall_record_ == StallRecord::awaiting_stacks && !stacks_wanted_ && !round_) {
        saver_ = start_saving(options_, own_evidence(false), 10);
        stall_record_ = StallRecord::saved;
        stall_is_on_disk_ = false;
        ++stalls_saved_;
        set_detail(false, now);
    }
}

void Agent::publish(bool goodbye) {
    const Moment now = clock_now();
    notice_gap(now);
    const bool pressing = std::exchange(urgent_, false);
    if (now >= heartbeat_at_) heartbeat_at_ = now + heartbeat_period;
    if (!link_.connected() || said_goodbye_ || (link_.congested() && !goodbye)) return;
    if (!pressing && !goodbye && !schedule_.is_due(now)) return;
    schedule_.reported(now);
    // Slurm's SIGTERM must be known before the deaths that it caused.
    if (pressing || goodbye) signals_.drain(task_, now);

    Update update{.sent_at = now,
                  .task_count = options_.task_count,
                  .task = task_,
                  .lag = schedule_.lag(),
                  .brief = schedule_.lag() > 0 && !full_state_,
                  .suspended = std::exchange(woke_, false) || signals_.suspending(now),
                  .captured = capture_answered_,
                  .goodbye = goodbye};
    update.task.heard_at = now;
    update.task.events = devices_.events();
    if (std::exchange(setup_unsent_, false)) update.task.setup = setup_check_.setup();
    for (const WatchedProcess& watched : tree_.processes()) {
        delta_.add(watched.evidence(), watched.stacks, update);
    }
    delta_.complete(update);
    link_.send(Message(std::move(update)));
    said_goodbye_ = goodbye;
    if (pressing && detail_since_) malloc_trim(0);  // Stacks and histories leave much free memory behind.
}

bool Agent::used_nccl() const {
    return std::ranges::any_of(tree_.processes(),
                               [](const WatchedProcess& watched) { return uses_nccl(watched.process); });
}

Evidence Agent::own_evidence(bool over) const {
    Evidence evidence{
        .step = options_.step, .now = clock_now(), .resumed_at = resumed_at_, .over = over, .tasks = {task_}};
    Task& task = evidence.tasks.front();
    task.contact = over ? Contact::finished : Contact::live;
    task.heard_at = evidence.now;
    task.events = devices_.events();
    task.setup = setup_check_.setup();
    for (const WatchedProcess& watched : tree_.processes()) {
        task.processes.emplace_back(watched.evidence()).stacks = watched.stacks;
    }
    return evidence;
}

void Agent::save_last_evidence() {
    signals_.drain(task_, clock_now());
    tend_saver();
    // A task that was cancelled would look healthy now, and the stall is why it was. Slurm's signal may reach
    // the task well before it reaches us.
    const bool cancelled =
        task_.terminated_at || tree_.task().process.exit.value_or(Exit{}).signal == SIGTERM;
    if (stall_record_ == StallRecord::saved && stall_is_on_disk_ && cancelled) return;
    saver_.reset();
    saver_ = start_saving(options_, own_evidence(true), 1);
    saver_->wait();
    const std::string problem = saver_->result().value_or(options_.dir + " did not answer");
    if (!problem.empty())
        std::fprintf(stderr, "nccl-diag: task %d's evidence was not saved: %s\n", task_.id, problem.c_str());
}

/// Slurm waits two seconds for us at most, and a healthy task needs none of these waits.
void Agent::finish() {
    round_.reset();
    ras_dump_.reset();
    // A script that gives up once its ranks have been ended must not leave behind what it had detached.
    if (terminator_ && terminator_->scope() == Terminator::Scope::ranks &&
        tree_.processes().back().process.ended_by_us) {
        terminator_.emplace(std::vector<int>(), Terminator::Scope::task, terminator_->kill_at());
        all_ended_ = terminator_->advance(clock_now());
    }
    if (terminator_ && !all_ended_) {
        if (exit_socket_) terminator_->kill_by(clock_now() + 1);
        turn_until([&] { return all_ended_; }, exit_socket_ ? 1.5 : terminator_->kill_at() - clock_now() + 1);
    }
    turn_until([&] { return heard_exit_; }, 0.5);
    tree_.refresh(clock_now(), true, false);
    const auto is_read = [](const WatchedProcess& watched) { return watched.alive() || watched.released(); };
    turn_until([&] { return std::ranges::all_of(tree_.processes(), is_read); }, 0.5);
    const auto failed = [](const WatchedProcess& watched) {
        return watched.process.exit && watched.process.exit->status != 0;
    };
    if (std::ranges::any_of(tree_.processes(), failed)) {
        follow_devices(tree_, devices_, clock_now());
        devices_.check(clock_now());
        // Most sites close the kernel's log to users, and then only NVML shows that a GPU is lost.
        if (!task_.terminated_at) devices_.read_gpus_again(0.5, clock_now());
    }

    setup_unsent_ |= setup_check_.advance(tree_, clock_now());
    turn_until([&] { return setup_check_.settled(); }, 0.5);

    // A task can be over before its agent has been greeted.
    if (clock_now() - began_at_ < 1 && !options_.collector.empty())
        turn_until([&] { return connection_number_ != 0; }, 0.5);
    turn_until([&] { return !link_.connecting(); }, 0.05);
    publish(true);
    link_.hang_up();
    turn_until([&] { return !link_.connected(); }, 0.05);
    turn_until([&] { return !link_.connected() || link_.delivered(); }, 0.5);
    if (connection_number_ == 0) setup_check_.print_findings();
    if (!link_.delivered() && used_nccl() && !gave_up_) save_last_evidence();
    remove_files_that_begin(options_.dump_pipes);  // PyTorch leaves its pipes behind.
    shutdown(exit_socket_.get(), SHUT_RDWR);       // slurmstepd may hold a copy of this end.
    exit_socket_.reset();
}

}  // namespace nccl_diag
