#include "agent/agent.h"

#include <malloc.h>
#include <sys/socket.h>

#include <cstdio>

#include "debug_log/debug_log.h"
#include "evidence/roster.h"
#include "host/interfaces.h"
#include "host/versions.h"
#include "util/files.h"
#include "util/host_name.h"

namespace nccl_diag {

Agent::Agent(AgentOptions options)
    : options_(std::move(options)),
      task_{.id = options_.task,
            .node = options_.node,
            .hostname = this_host_name(),
            .contact = Contact::live,
            .versions = node_versions()} {}

void Agent::run() {
    debug_log("watching task {} (pid {}) of step {} with {}, for the collector at {}", options_.task,
              options_.task_pid, options_.step, options_.settings, options_.collector);
    while (monitor_.task_runs()) {
        turn(clock_now() + (idle_heartbeat_period + heartbeat_period));
    }
    finish();
}

/// Waits for an event, at most until `latest`, and then advances each part of the agent once.
void Agent::turn(Moment latest) {
    PollSet polled;
    polled.add(signals_.descriptor());
    if (awaits_exit_status_) polled.add(exit_socket_.get());
    monitor_.tree.watch(polled);
    link_.watch(polled);
    setup_check_.watch(polled);
    connect_tester_.watch(polled);
    capturer_.watch(polled);
    kernel_namer_.watch(polled);
    profile_taker_.watch(polled);
    polled.wait(std::min({latest, monitor_.refresh_due(), heartbeat_at_}));

    resume_timer_.keep_awake(monitor_.tree.task().process, monitor_.awake_at());
    const Moment now = clock_now();
    urgent_ |= monitor_.check_gap(now);
    if (polled.ready(exit_socket_.get())) read_exit_status(now);
    if (now >= monitor_.refresh_due() || now >= heartbeat_at_ || polled.has_ready(monitor_.tree))
        refresh(now);
    if (polled.ready(signals_.descriptor())) urgent_ |= signals_.drain(task_, now);
    exchange_messages(polled, now);
    terminate_if_requested(now);
    if (auto results = connect_tester_.advance(polled, now)) {
        task_.connect_tests = std::move(*results);
        urgent_ = true;
    }
    if (setup_check_.advance(monitor_.tree, now)) connection_.setup_unsent = urgent_ = true;
    // With no collector by then, the agent prints the findings of the settings check itself.
    constexpr Seconds wait_for_collector = 10;
    if (connection_.number == 0 && now - began_at_ > wait_for_collector) setup_check_.print_findings();
    if (monitor_.task_runs()) {
        urgent_ |= kernel_namer_.advance(now, !capturer_.is_taking_stacks());
        if (!kernel_namer_.is_busy()) {
            if (now >= monitor_.measure_due() && !urgent_) monitor_.measure(now);
            if (capturer_.advance(now, [&] { refresh(now); })) connection_.traces_unsent = urgent_ = true;
        }
        if (profile_taker_.advance(now, false))
            connection_.profiles_unsent = connection_.traces_unsent = urgent_ = true;
        if (ras_dump_ && ras_dump_->finished()) ras_dump_.reset();
        if (!gave_up_) save_stall_locally(now);
    }
    if (urgent_ || now >= heartbeat_at_) publish(false);
}

void Agent::turn_until(const std::function<bool()>& done, Seconds timeout) {
    const Moment deadline = clock_now() + timeout;
    while (!done() && clock_now() < deadline) {
        turn(deadline);
    }
}

void Agent::read_exit_status(Moment now) {
    int status = 0;
    awaits_exit_status_ = false;
    if (read(exit_socket_.get(), &status, sizeof status) != sizeof status) return;
    urgent_ |= monitor_.tree.task().alive();
    monitor_.set_task_status(status, now);
}

void Agent::refresh(Moment now) {
    urgent_ |= monitor_.refresh(now, capturer_.is_taking_stacks() || kernel_namer_.is_busy());
    // Reporting a corrupt ledger could blame a healthy rank, and so could leaving its process out.
    if (!gave_up_ && std::ranges::any_of(monitor_.tree.processes(), &WatchedProcess::has_corrupt_ledger)) {
        gave_up_ = true;
        link_.abandon();
        std::fprintf(stderr,
                     "nccl-diag: task %d goes on unwatched: the program has overwritten the probe's memory. "
                     "Look for a write out of bounds\n",
                     task_.id);
    }
    int ranks = 0;
    Moment advanced_at;
    for (const WatchedProcess& watched : monitor_.tree.processes()) {
        advanced_at = std::max(advanced_at, watched.process.advanced_at);
        if (watched.alive() && (watched.process.declared_rank || uses_nccl(watched.process))) ++ranks;
    }
    signals_.note_advance(advanced_at);
    schedule_.note(ranks, advanced_at);
    terminator_.advance(now);
}

void Agent::exchange_messages(const PollSet& polled, Moment now) {
    for (Message& message : link_.exchange(polled, now)) {
        handle(message, now);
    }
    if (!link_.connected() && !saver_.awaits_stacks()) set_detail(false, now);
    if (link_.connection_number() == connection_.number) return;
    connection_ = {.number = link_.connection_number()};
    task_.interfaces = network_interfaces();
    urgent_ = true;
}

void Agent::handle(Message& message, Moment now) {
    if (const auto* detail = std::get_if<SampleInDetail>(&message)) {
        set_detail(detail->on, now);
    } else if (const auto* capture = std::get_if<Capture>(&message)) {
        profile_taker_.stop_sampling();
        capturer_.request(capture->number);
    } else if (auto* profile = std::get_if<TakeProfile>(&message)) {
        profile->with_stacks &= capturer_.is_idle() && !kernel_namer_.is_busy();
        profile_taker_.begin(*profile, now);
    } else if (auto* tests = std::get_if<RunConnectTests>(&message)) {
        debug_log("testing connections to {} addresses", tests->targets.size());
        connect_tester_.start_tests(std::move(tests->targets), now);
    } else if (std::holds_alternative<NameKernels>(message)) {
        profile_taker_.stop_sampling();
        kernel_namer_.request();
    } else if (std::holds_alternative<SendFullState>(message)) {
        full_state_ = connection_.traces_unsent = urgent_ = true;
    } else if (std::holds_alternative<DumpRecorders>(message)) {
        if (!ras_dump_) ras_dump_ = dump_ras(options_, monitor_.tree);
    } else if (const auto* end = std::get_if<Terminate>(&message)) {
        terminator_.request(
            *end, end->dump_first ? dump_flight_recorders(options_, monitor_.tree, end->pids) : nullptr, now);
    }
}

void Agent::set_detail(bool on, Moment now) {
    if (on == monitor_.detail_since.has_value()) return;
    debug_log("detailed sampling is {}", on ? "on" : "off");
    monitor_.detail_since = on ? std::optional(now) : std::nullopt;
    full_state_ = false;
    connect_tester_ = {};
    task_.connect_tests.clear();
    if (on) task_.interfaces = network_interfaces();
    task_.connect_test_port = on ? connect_tester_.start_listening() : 0;
    refresh(now);
    monitor_.measure(now);
    urgent_ = true;
}

void Agent::terminate_if_requested(Moment now) {
    const std::optional<Terminate> request = terminator_.take_ready_request(now);
    if (!request) return;
    if (request->pids.empty()) {
        signals_.note_termination(task_, now);
        ::send(exit_socket_.get(), "E", 1, MSG_NOSIGNAL | MSG_DONTWAIT);  // `run` must then not exit 0.
    }
    terminator_.begin(*request, now);
    urgent_ = true;
}

void Agent::save_stall_locally(Moment now) {
    if (saver_.begins_stall(monitor_.tree, monitor_.resumed_at(), link_.connected(), now)) {
        task_.interfaces = network_interfaces();
        set_detail(true, now);
        capturer_.request();
    } else if (saver_.awaits_stacks() && capturer_.is_idle()) {
        saver_.save_stall(local_evidence(false));
        set_detail(false, now);
    }
}

Evidence Agent::local_evidence(bool over) const {
    Evidence evidence{.step = options_.step,
                      .now = clock_now(),
                      .resumed_at = monitor_.resumed_at(),
                      .over = over,
                      .tasks = {task_}};
    Task& task = evidence.tasks.front();
    task.contact = over ? Contact::finished : Contact::live;
    task.heard_at = evidence.now;
    task.events = monitor_.devices.events();
    task.setup = setup_check_.setup();
    for (const WatchedProcess& watched : monitor_.tree.processes()) {
        task.processes.emplace_back(watched.evidence()).stacks = watched.stacks;
    }
    return evidence;
}

/// All ranks keep in step, so only the steps of the one with the surest anchor are sent.
void Agent::add_timing(Update& update) {
    const bool with_traces = std::exchange(connection_.traces_unsent, false) || update.goodbye;
    for (WatchedProcess& watched : monitor_.tree.processes()) {
        if (!watched.timing) continue;
        PaceMeter& meter = watched.timing->meter;
        NewSteps steps = meter.take_steps();
        if (!steps.spans.empty() && steps.grade > update.steps.grade) update.steps = std::move(steps);
        if (const auto& pace = meter.pace()) update.task.paces.push_back(*pace);
        if (!with_traces) continue;
        std::vector<TimedCall> calls = watched.timing->trace();
        if (update.brief)
            calls.erase(calls.begin(),
                        calls.end() - std::min<std::ptrdiff_t>(std::ssize(calls), max_brief_traced_calls));
        update.task.traces.push_back({watched.process.pid, std::move(calls)});
    }
    if (std::exchange(connection_.profiles_unsent, false)) update.task.profiles = profile_taker_.profiles();
    update.profiled = profile_taker_.last_answered();
}

void Agent::publish(bool goodbye) {
    const Moment now = clock_now();
    urgent_ |= monitor_.check_gap(now);
    const bool urgent = std::exchange(urgent_, false);
    if (now >= heartbeat_at_) heartbeat_at_ = now + monitor_.heartbeat(now);
    if (!link_.connected() || said_goodbye_ || (link_.congested() && !goodbye)) return;
    if (!urgent && !goodbye && !schedule_.is_due(now)) return;
    schedule_.reported(now);
    // The collector must hear of Slurm's SIGTERM no later than of the deaths that it caused.
    if (urgent || goodbye) signals_.drain(task_, now);

    Update update{.sent_at = now,
                  .task_count = options_.task_count,
                  .task = task_,
                  .lag = schedule_.lag(),
                  .large = schedule_.is_large(),
                  .brief = schedule_.is_large() && !full_state_,
                  .suspended = monitor_.take_resumed() || signals_.suspending(now),
                  .captured = capturer_.last_answered(),
                  .goodbye = goodbye};
    update.task.heard_at = now;
    update.task.events = monitor_.devices.events();
    if (std::exchange(connection_.setup_unsent, false)) update.task.setup = setup_check_.setup();
    for (const WatchedProcess& watched : monitor_.tree.processes()) {
        connection_.delta.add(watched.evidence(), watched.stacks, update);
    }
    add_timing(update);
    connection_.delta.complete(update);
    link_.send(Message(std::move(update)));
    said_goodbye_ = goodbye;
    if (urgent && monitor_.detail_since)
        malloc_trim(0);  // Stacks and histories leave much free memory behind.
}

/// Shuts down once the task has ended: completes a termination, learns how each process ended and whether a
/// device failed, and sends the last Update, or saves the evidence if that cannot be delivered. The task's
/// parent waits agent_exit_timeout for all this, and a healthy task needs none of the waits.
void Agent::finish() {
    debug_log("the task has ended");
    ProcessTree& tree = monitor_.tree;
    capturer_.cancel();
    ras_dump_.reset();
    terminator_.on_task_exit();
    if (terminator_.is_busy()) {
        if (exit_socket_) terminator_.kill_by(clock_now() + (last_kill_timeout - heartbeat_period));
        turn_until([&] { return !terminator_.is_busy(); },
                   exit_socket_ ? last_kill_timeout : terminator_.kill_at() - clock_now() + 1);
    }

    turn_until([&] { return !awaits_exit_status_; }, 0.5);
    tree.refresh(clock_now(), true, false);
    const auto is_read = [](const WatchedProcess& watched) { return watched.alive() || watched.released(); };
    turn_until([&] { return std::ranges::all_of(tree.processes(), is_read); }, 0.5);
    if (std::ranges::any_of(tree.processes(), &WatchedProcess::failed)) {
        follow_devices(tree, monitor_.devices, clock_now());
        monitor_.devices.check(clock_now());
        // Most sites close the kernel's log to users, and then only NVML shows that a GPU is lost.
        if (!task_.terminated_at) monitor_.devices.read_gpus_again(0.5, clock_now());
    }
    connection_.profiles_unsent |= profile_taker_.advance(clock_now(), true);
    connection_.setup_unsent |= setup_check_.advance(tree, clock_now());
    turn_until([&] { return setup_check_.settled(); }, 0.5);

    // A short task can be over before its agent has connected.
    if (clock_now() - began_at_ < 1 && !options_.collector.empty())
        turn_until([&] { return connection_.number != 0; }, 0.5);
    turn_until([&] { return !link_.connecting(); }, 0.05);
    publish(true);
    link_.hang_up();
    turn_until([&] { return !link_.connected(); }, 0.05);
    turn_until([&] { return !link_.connected() || link_.delivered(); }, 0.5);
    if (connection_.number == 0) setup_check_.print_findings();
    debug_log("exiting; the last update was {}", link_.delivered() ? "delivered" : "not delivered");
    if (!link_.delivered() && monitor_.used_nccl() && !gave_up_) {
        signals_.drain(task_, clock_now());
        // Slurm's SIGTERM may reach the task well before it reaches us.
        const bool cancelled =
            task_.terminated_at || tree.task().process.exit.value_or(Exit{}).signal == SIGTERM;
        saver_.save_last(local_evidence(true), cancelled);
    }
    remove_files_that_begin(options_.dump_pipes);  // PyTorch leaves its pipes behind.
    shutdown(exit_socket_.get(), SHUT_RDWR);       // slurmstepd may hold a copy of this end.
    exit_socket_.reset();
}

}  // namespace nccl_diag
