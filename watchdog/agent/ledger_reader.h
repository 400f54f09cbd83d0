#pragma once

#include <memory>
#include <optional>

#include "agent/process_log.h"
#include "evidence/process.h"
#include "ledger/layout.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Turns the ledger that a probe writes into evidence. The ledger is untrusted and changes while it is read.
class LedgerReader {
  public:
    /// Nothing if it is not a ledger of our own version.
    static std::optional<LedgerReader> open(Descriptor ledger);

    /// Brings process.communicators, .environment and .advanced_at up to date; with `detail`, histories and
    /// peers too. True if anything changed. Cheap when nothing has. Pass the same Process every time.
    bool refresh(Process& process, Moment now, bool detail);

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
    std::vector<SlotSeen> slots_;
    std::vector<Closed> closed_;  ///< Oldest first.
    std::uint64_t environment_version_ = 0;
    std::uint64_t log_read_ = 0;
    std::optional<Moment> refreshed_at_;
};

}  // namespace nccl_diag
