#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/log_file.h"
#include "evidence/process.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Turns the ledger that a probe writes into evidence. The ledger is untrusted and changes while it is read.
class LedgerReader {
  public:
    /// Nothing if it is not a ledger of a version that we know.
    static std::optional<LedgerReader> open(Descriptor ledger);

    LedgerReader(LedgerReader&&) noexcept;
    LedgerReader& operator=(LedgerReader&&) noexcept;
    ~LedgerReader();

    /// Brings process.communicators, .environment and .advanced_at up to date; with `detail`, histories and
    /// peers too. True if anything changed. Cheap when nothing has. Pass the same Process every time.
    bool refresh(Process& process, Moment now, bool detail);

    /// Whether it holds what no probe writes.
    bool is_corrupt() const;

    /// If the process called exit().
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
    struct State;
    explicit LedgerReader(std::unique_ptr<State> state);

    std::unique_ptr<State> state_;
};

}  // namespace nccl_diag
