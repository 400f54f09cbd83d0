#pragma once

#include <vector>

#include "diagnose/live/waits.h"

namespace nccl_diag {

/// Waits that hang together, followed to where they end.
struct Stall {
    std::vector<Wait> waits;
    ProcRefs waiters;  ///< Those who wait for someone else, or are inside with everyone.
    ProcRefs roots;    ///< Those who are awaited and wait for nobody.
    Seconds age = 0;   ///< Since any of them last advanced.

    /// The wait that says most about these ranks: a sure one, and then the one with most waiters.
    const Wait& wait_for(const ProcRefs& ids) const;
    /// The roots that some wait needs beyond doubt.
    ProcRefs surely_awaited() const;
    /// A wait in which all are inside, if any.
    const Wait* inside() const;
    /// Waiters, roots and all others awaited.
    ProcRefs everyone() const;
};

struct Stalls {
    std::vector<Stall> stalls;
    /// Ranks with an operation pending, but asleep or at work on something else: they have only posted it
    /// early.
    ProcRefs working_ahead;
    bool any_pending = false;  ///< Some ledger stands still in an init or operation.
};

Stalls find_stalls(const JobView& job);

/// How many ranks have waited how long in `lead`, and the chain of waits that leads there.
Details describe_waits(const JobView& job, const Stall& stall, const Wait& lead);

/// Whether data still moves between ranks that are all inside an operation.
bool moves_bytes(const JobView& job, const Stall& stall);

}  // namespace nccl_diag
