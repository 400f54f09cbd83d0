#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

namespace nccl_diag {

/// Has the kernel send this process a signal. SIGKILL and SIGCONT work even while the process is stopped.
/// The C library's own calls need librt before glibc 2.34.
class SignalTimer {
  public:
    explicit SignalTimer(int signal) {
        sigevent event{};
        event.sigev_notify = SIGEV_SIGNAL;
        event.sigev_signo = signal;
        if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &id_) != 0) id_ = -1;
    }
    SignalTimer(const SignalTimer&) = delete;
    SignalTimer& operator=(const SignalTimer&) = delete;
    ~SignalTimer() { syscall(SYS_timer_delete, id_); }

    /// Sets the timer to fire once, in place of any earlier setting. True if that earlier one had fired.
    bool fire_in(long seconds) {
        const itimerspec due{.it_value = {.tv_sec = seconds}};
        itimerspec left{};
        const bool was_set = set_;
        set_ = syscall(SYS_timer_settime, id_, 0, &due, &left) == 0;
        return was_set && left.it_value.tv_sec == 0 && left.it_value.tv_nsec == 0;
    }

  private:
    int id_ = -1;
    bool set_ = false;
};

}  // namespace nccl_diag
