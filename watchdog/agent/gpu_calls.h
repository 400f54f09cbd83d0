#pragma once

#include "agent/ledger_reader.h"

namespace nccl_diag {

/// Turns the probe's counts of a program's calls into CUDA's driver into what it has done since its ledger
/// last moved.
class GpuCallMeter {
  public:
    /// `moved` says that the ledger has changed since the last sample, which explains any wait that ended.
    void add(LedgerReader::DriverCounts counts, Moment now, bool moved) {
        // A program that sleeps between its polls may make only one in a second or two.
        constexpr Seconds poll_window = 2.5;
        if (moved) synchronised_at_.reset();
        if (moved) error_polls_when_moved_ = counts.error_polls;
        if (!moved && counts.waits_ended != latest_.waits_ended) synchronised_at_ = now;
        latest_ = counts;
        const Seconds span = now - window_began_;
        if (!moved && (polls_per_second_ == 0 || span >= poll_window) && span > 0)
            polls_per_second_ = static_cast<double>(counts.polls - polls_before_window_) / span;
        if (moved) polls_per_second_ = 0;
        if (!moved && span < poll_window) return;
        window_began_ = now;
        polls_before_window_ = counts.polls;
    }

    void complete(Activity& activity) const {
        activity.synchronised_at = synchronised_at_;
        activity.polls_per_second = polls_per_second_;
        // One or two polls are no watchdog: XLA polls twice a minute, and has no timeout there.
        activity.has_watchdog = latest_.error_polls - error_polls_when_moved_ >= 3;
    }

  private:
    LedgerReader::DriverCounts latest_;
    std::optional<Moment> synchronised_at_;
    Moment window_began_;
    std::uint64_t polls_before_window_ = 0;
    std::uint64_t error_polls_when_moved_ = 0;
    double polls_per_second_ = 0;
};

}  // namespace nccl_diag
