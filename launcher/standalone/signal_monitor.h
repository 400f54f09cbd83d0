#pragma once

#include <sys/types.h>

#include <csignal>

#include "util/descriptor.h"

namespace nccl_diag {

/// A child that only notes its signals. Terminals, srun and mpirun signal a whole group, the command
/// included, and to pass such a signal on would deliver it twice: a second Ctrl-C often abandons a
/// checkpoint.
class SignalMonitor {
  public:
    /// `signals` must be blocked. Without a child, nothing is ever witnessed.
    explicit SignalMonitor(const sigset_t& signals);
    SignalMonitor(const SignalMonitor&) = delete;
    SignalMonitor& operator=(const SignalMonitor&) = delete;
    ~SignalMonitor();

    /// Whether it got `signal` too, which takes a moment to deny.
    bool also_got(int signal);

  private:
    Descriptor link_;
    sigset_t unclaimed_{};
    pid_t pid_ = -1;
};

}  // namespace nccl_diag
