#pragma once

#include <sys/types.h>

#include <optional>

#include "launcher/installation.h"
#include "protocol/timing.h"
#include "settings/settings.h"
#include "store/step_folder.h"
#include "util/addresses.h"
#include "util/descriptor.h"

namespace nccl_diag {

struct PortRange {
    unsigned first, last;
};

/// The collector's TCP socket. It is made first, because the tasks' environment must hold its port.
/// Without an `address` it listens on all, IPv6 too where there is any. Throws std::system_error.
Descriptor open_listener(std::optional<PortRange> range, std::optional<SocketAddress> address = {});

/// A running collector, as its parent sees it.
class CollectorProcess {
  public:
    /// Throws std::system_error.
    CollectorProcess(const Installation& installation, const StepLaunch& launch, Descriptor listener);

    /// Says that the step is over and waits for the last report. True if the collector ended the step.
    /// Tells the user of a collector that was killed.
    bool finish(Seconds timeout = collector_exit_timeout);

  private:
    Descriptor control_;
    StepFolder step_folder_;
    pid_t pid_;
};

/// `settings` with paths that mean the same from any working folder. Throws std::system_error.
Settings with_absolute_paths(Settings settings);

}  // namespace nccl_diag
