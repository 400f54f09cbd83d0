#pragma once

#include <memory>
#include <optional>

#include "agent/process_log.h"
#include "agent/program_reader.h"
#include "evidence/process.h"
#include "ledger/layout.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Turns the ledger that a probe writes into evidence. The ledger is untrusted and changes while it is read.
class LedgerReader {
  public:
    /// Nothing if it is not a ledger of our own version.
    static std::optional<LedgerReader> open(const Descriptor& ledger);

    /// Brings process.communicators, .environment and .advanced_at up to date; with `detail`, histories,
    /// peers, call sites and errors too. True if anything changed. Cheap when nothing has. Pass the same
    /// Process every time.
    bool refresh(Process& process, Moment now, bool detail);

    /// False while a child is still naming call sites.
    bool is_settled() const { return program_.is_settled(); }
    const ledger::Program& program() const { return shared_->program; }
    const std::shared_ptr<const ledger::Ledger>& shared() const { return shared_; }

    /// Whether the ledger holds values that no probe writes, as after a stray write by the program.
    bool is_corrupt() const;

    /// The status that the process passed to exit(), if it has called that.
    std::optional<int> exit_status() const;

    /// The next part of the probe's copy of NCCL's log.
    LogPiece read_log();

    struct DriverCounts {
        std::uint64_t waits_ended = 0;
        std::uint64_t polls = 0;
        std::uint64_t error_polls = 0;
    };
    DriverCounts driver_counts() const;

  private:
    struct Closed {
        std::uint32_t serial;
        Moment at;
    };

    /// What was last taken from one slot.
    struct SlotSeen {
        std::uint32_t serial = 0;
        std::uint64_t revision = 0;
        bool in_detail = false;
        bool closed = false;
        std::uint64_t own_revision = 0;  ///< The revision without the count of graph replays.
    };

    LedgerReader() = default;
    bool refresh_slot(std::size_t slot, Process& process, Moment now, bool detail);
    void store(Communicator fresh, bool moved, Process& process, Moment now) const;
    bool forget_old_closed(Process& process, Moment now);

    std::shared_ptr<const ledger::Ledger> shared_;
    ProgramReader program_;
    std::vector<SlotSeen> slots_;
    std::vector<Closed> closed_;  ///< Oldest first.
    std::uint64_t environment_version_ = 0;
    std::uint64_t log_read_ = 0;
    std::optional<Moment> refreshed_at_;
};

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
