#pragma once

#include <memory>

#include "agent/pace_meter.h"
#include "ledger/layout.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Feeds the timed calls in a process's ledger to its PaceMeter, and asks its probe for the GPU's times.
class TimingReader {
  public:
    /// `file` is the ledger's.
    TimingReader(int pid, std::shared_ptr<const ledger::Ledger> shared, Descriptor file);

    PaceMeter meter;

    /// Reads what is new.
    void read();
    /// The process has ended. Reads the rest and lets go of the ledger, and the meter and the trace stay.
    void close();
    /// With 0, it withdraws the request.
    void time_gpu_for(Seconds duration) const;
    /// Its last calls.
    std::vector<TimedCall> trace() const;

  private:
    void read_up_to(std::uint64_t end);

    std::shared_ptr<const ledger::Ledger> shared_;
    Descriptor file_;
    std::uint64_t calls_read_ = 0;
    std::uint64_t gpu_times_read_ = 0;
    std::vector<TimedCall> last_trace_;
};

}  // namespace nccl_diag
