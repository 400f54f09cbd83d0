#include "agent/watched_process.h"

#include <sys/wait.h>

#include "debug_log/debug_log.h"
#include "util/clock.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr Seconds stalled_after = 1;
constexpr Seconds last_lines_timeout = 1;
constexpr std::size_t max_retired = 64;

std::uint64_t newest_serials(const Process& process) {
    const auto& all = process.communicators;
    const auto logged = std::ranges::lower_bound(all, first_logged_serial, {}, &Communicator::serial);
    return (logged == all.begin() ? 0 : std::prev(logged)->serial) +
           std::uint64_t{logged == all.end() ? 0 : all.back().serial};
}

void forget_call_sites(Communicator& communicator) {
    communicator.made_at = communicator.closed_at = 0;
    for (PeerTraffic& traffic : communicator.peers) {
        traffic.sends.recent = traffic.receives.recent = {};
    }
    if (!communicator.calls.history) return;
    communicator.calls.history->sites.clear();
    for (Shape& shape : communicator.calls.history->shapes) {
        shape.site = 0;
    }
}

}  // namespace

WatchedProcess::WatchedProcess(const AgentOptions& options, int pid, Moment now, std::uint64_t oom_kills)
    : process{.pid = pid, .is_task = pid == options.task_pid, .started_at = now},
      log(pid),
      pidfd_(open_pidfd(pid)),
      oom_kills_{oom_kills, oom_kills} {
    if (const auto stat = ProcessTable().thread_stat(pid, pid)) {
        started_ = stat->started;
        process.started_at = now + -age_of(*stat);
        note_exec(*stat);
    }
    process.state_since = process.advanced_at = process.started_at;
}

bool WatchedProcess::is_stalled(Moment now) const {
    return (!process.probed && process.communicators.empty()) || now - process.advanced_at >= stalled_after;
}

void WatchedProcess::note_exec(const ProcessStat& stat) {
    // PyTorch renames the main thread.
    if (!stat.name.starts_with("pt_")) {
        process.program = stat.name;
    } else if (process.program.empty()) {
        const std::string path = link_target(ProcessTable().path(process.pid, "exe"));
        process.program = path.substr(path.rfind('/') + 1);
    }
    // Reading the environment of a process in D state could block us too.
    if (stat.stack_base == stack_base_ || stat.state == 'D') return;
    Variables variables = ProcessTable().environment(process.pid);
    if (variables.empty() && stat.exiting) return;
    stack_base_ = variables.empty() && age_of(stat) < 5 ? 0 : stat.stack_base;  // Mid-exec: look again.
    if (!ledger_) log.follow(variables["NCCL_DEBUG_FILE"]);
}

void WatchedProcess::take_ledger(Descriptor file, Moment now) {
    auto ledger = LedgerReader::open(file);
    process.nccl_loaded = true;
    debug_log("process {} handed over a ledger{}", process.pid,
              ledger ? "" : " that is of another version or malformed");
    if (!ledger) return;
    if (ledger_) retire_ledger(now);
    timing.emplace(process.pid, ledger->shared(), std::move(file));
    ledger_ = std::move(ledger);
    gpu_calls_ = {};
    process.probed = true;
}

/// The new ledger numbers its communicators afresh, while the collector remembers the old ones.
void WatchedProcess::retire_ledger(Moment now) {
    if (ledger_) ledger_->refresh(process, now, false);
    retired_ = evidence().communicators;
    std::erase_if(retired_, [](const Communicator& old) { return old.serial >= first_logged_serial; });
    std::erase_if(process.communicators,
                  [](const Communicator& old) { return old.serial < first_logged_serial; });
    if (retired_.size() > max_retired) retired_.erase(retired_.begin(), retired_.end() - max_retired);
    for (Communicator& old : retired_) {
        serial_offset_ = old.serial;
        forget_call_sites(old);
        if (old.state == CommunicatorState::destroyed || old.state == CommunicatorState::aborted) continue;
        old.state = CommunicatorState::destroyed;
        old.changed_at = now;
        old.in_call = old.in_p2p = false;
        old.running = 0;
    }
    process.call_sites.clear();
    process.advanced_at = now;
    meter.reset();
}

bool WatchedProcess::read_state(Moment now, std::uint64_t oom_kills, bool being_captured) {
    if (!alive()) return false;
    auto stat = ProcessTable().thread_stat(process.pid, process.pid);
    if (stat && stat->started != started_) stat.reset();
    if (stat && !stat->dead()) {
        if (!stat->exiting) oom_kills_ = {oom_kills_[1], oom_kills};
        note_exec(*stat);
        main_thread_cpu_ = stat->cpu;
        if (!being_captured) note_state(stat->state, now);
        return false;
    }
    // A read can also fail for want of descriptors or memory, which is no death.
    if (!stat && pidfd_ && !wait_until(pidfd_.get(), POLLIN, 0)) return false;
    process.exit = {.at = now};
    const auto status = stat ? std::optional(stat->wait_status) : reaped_status(pidfd_);
    if (status) set_wait_status(*status, now, oom_kills);
    pidfd_.reset();
    return true;
}

void WatchedProcess::set_wait_status(int status, Moment now, std::uint64_t oom_kills) {
    Exit exit{.at = process.exit ? process.exit->at : now};
    if (WIFSIGNALED(status)) {
        exit.signal = WTERMSIG(status);
        exit.out_of_memory = exit.signal == SIGKILL && oom_kills > oom_kills_[0];
    } else {
        exit.status = WEXITSTATUS(status);
    }
    process.exit = exit;
    pidfd_.reset();
}

void WatchedProcess::note_state(char letter, Moment now) {
    in_kernel_since_ = letter == 'D' ? in_kernel_since_.value_or(now) : std::optional<Moment>();
    RunState state = RunState::running;
    if (letter == 'T') state = RunState::stopped;
    if (letter == 't') state = RunState::debugged;
    if (in_kernel_since_ && now - *in_kernel_since_ >= 1) state = RunState::in_kernel;
    if (state == process.state) return;
    process.state = state;
    process.state_since = in_kernel_since_.value_or(now);
}

void WatchedProcess::read_log() {
    log.read_file();
    if (ledger_ && !corrupt_) log.take_copy(ledger_->read_log());
}

WatchedProcess::Changes WatchedProcess::refresh(Moment now, bool detail) {
    if (released_) return {};
    const Moment advanced_at = process.advanced_at;
    const std::uint64_t serials = newest_serials(process);
    // The log is read before the ledger, so that the ledger has every communicator that the lines mention.
    read_log();
    if (ledger_) {
        ledger_->refresh(process, now, detail || !alive());
        corrupt_ = corrupt_ || ledger_->is_corrupt();
        if (timing && !corrupt_) timing->read();
        if (alive()) gpu_calls_.add(ledger_->driver_counts(), now, process.advanced_at != advanced_at);
        const auto file = process.environment.find("NCCL_DEBUG_FILE");
        if (!corrupt_ && file != process.environment.end()) log.follow(file->second);
    }
    const bool logged = log.absorb(process, now);
    if (logged) {
        process.nccl_loaded = true;
        for (const Communicator& communicator : process.communicators) {
            process.advanced_at = std::max(process.advanced_at, communicator.changed_at);
        }
    }
    if (process.advanced_at != advanced_at) meter.reset();
    // An advancing rank's stacks are stale at once, but are kept for a second, for `status --stacks`.
    if (stacks && stacks->taken_at + stalled_after < process.advanced_at) stacks.reset();
    if (!alive()) finish_after_exit(now);
    return {.init_began = newest_serials(process) > serials, .logged = logged};
}

void WatchedProcess::finish_after_exit(Moment now) {
    if (!process.exit) return;
    Exit& exit = *process.exit;
    if (!exit.status && !exit.signal && ledger_) exit.status = ledger_->exit_status();
    process.connections.clear();
    // A task can exit before we have read its environment. It began with the same variables as the agent.
    const char* log_file = std::getenv("NCCL_DEBUG_FILE");
    if (process.is_task && !ledger_ && !log.has_source() && log_file != nullptr) log.follow(log_file);
    // Its last lines, or the name of its file, may have come after the read that was just absorbed.
    read_log();
    log.absorb(process, now);
    process.log.tail = log.tail();
    if (is_being_read() && now - exit.at < last_lines_timeout) return;
    debug_log("process {} ended: status {}, signal {}", process.pid, exit.status.value_or(-1),
              exit.signal.value_or(0));
    log.close();
    if (timing) timing->close();
    ledger_.reset();
    released_ = true;
}

std::unique_ptr<Child> WatchedProcess::start_reading_groups(Seconds timeout) const {
    return ledger_ && !corrupt_ ? nccl_diag::start_reading_groups(process.pid, ledger_->program(), timeout)
                                : nullptr;
}

bool WatchedProcess::ran_during(Seconds gap) const {
    const auto stat = alive() ? ProcessTable().thread_stat(process.pid, process.pid) : std::nullopt;
    // Slurm warns a step 2 s before it suspends it, and the agent has looked since.
    return stat && stat->cpu - main_thread_cpu_ > std::max(gap / 4, 1.0);
}

void WatchedProcess::interrupt(Moment now) {
    meter.note_pause(now);
    in_kernel_since_.reset();
    if (alive() && process.state != RunState::running) process.state_since = now;
}

Process WatchedProcess::evidence() const {
    Process reported = process;
    // A dead process keeps its last activity, since a cancelled step is judged as it was just before.
    reported.activity = meter.activity();
    if (reported.activity) gpu_calls_.complete(*reported.activity);
    for (Communicator& communicator : reported.communicators) {
        if (communicator.serial >= first_logged_serial) continue;
        communicator.serial += serial_offset_;
        if (communicator.parent_serial != 0) communicator.parent_serial += serial_offset_;
    }
    reported.communicators.insert(reported.communicators.begin(), retired_.begin(), retired_.end());
    return reported;
}

}  // namespace nccl_diag
