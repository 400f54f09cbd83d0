#include "agent/signals.h"

#include <sys/signalfd.h>

#include <csignal>

#include "debug_log/debug_log.h"
#include "host/processes.h"
#include "protocol/timing.h"

namespace nccl_diag {
namespace {

bool is_stopped(int pid) {
    return ProcessTable().thread_stat(pid, pid).value_or(ProcessStat{}).state == 'T';
}

}  // namespace

Signals::Signals() {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    signals_.reset(signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC));
}

bool Signals::note_termination(Task& task, Moment now) const {
    constexpr Seconds time_to_exit = 2;
    // A second signal counts if the job has outlived the first.
    constexpr Seconds min_kill_wait = 10;
    if (task.terminated_at && advanced_at_ - *task.terminated_at < time_to_exit &&
        now - *task.terminated_at < min_kill_wait)
        return false;
    task.terminated_at = now;
    return true;
}

bool Signals::drain(Task& task, Moment now) {
    bool changes = false;
    signalfd_siginfo info{};
    while (read(signals_.get(), &info, sizeof info) == sizeof info) {
        const auto number = static_cast<int>(info.ssi_signo);
        if (number == SIGCHLD || number == SIGPIPE || info.ssi_code == SI_TIMER)
            continue;  // These are caused by the agent itself.
        debug_log("got signal {}", number);
        if (number == SIGTSTP) suspending_until_ = now + suspension_spread;
        if (number == SIGCONT) suspending_until_ = {};
        if (number == SIGTERM || number == SIGINT) changes |= note_termination(task, now);
        const bool first = std::ranges::find(task.signals, number) == task.signals.end();
        if (first) task.signals.push_back(number);
        changes |= first || number == SIGTSTP || number == SIGCONT;
    }
    return changes;
}

void SelfResumeTimer::keep_awake(const Process& task, Moment now) {
    const bool fired = timer_.fire_in(max_stop);
    while (fired && !task_stopped_alone_ && is_stopped(task.pid)) {
        usleep(250'000);
        timer_.fire_in(max_stop);
    }
    task_stopped_alone_ = !fired && task.state == RunState::stopped && now - task.state_since > max_stop;
}

}  // namespace nccl_diag
