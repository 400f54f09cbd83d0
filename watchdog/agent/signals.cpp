#include "agent/signals.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

namespace nccl_diag {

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
        if (number == SIGCHLD || number == SIGPIPE || info.ssi_code == SI_TIMER) continue;  // Our own.
        if (number == SIGTSTP) suspending_until_ = now + 5;
        if (number == SIGCONT) suspending_until_ = {};
        if (number == SIGTERM || number == SIGINT) changes |= note_termination(task, now);
        const bool first = std::ranges::find(task.signals, number) == task.signals.end();
        if (first) task.signals.push_back(number);
        changes |= first || number == SIGTSTP || number == SIGCONT;
    }
    return changes;
}

}  // namespace nccl_diag
