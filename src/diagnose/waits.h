#pragma once

#include <string>
#include <vector>

#include "diagnose/scene.h"

namespace nccl_diag {

enum class WaitKind { rendezvous, init, collective, transfer };

/// Some ranks wait for some others. With none awaited and none unplaced, all are inside.
struct Wait {
    WaitKind kind = WaitKind::init;
    SeatIds waiters;
    SeatIds awaited;
    SeatIds enqueued;  ///< Of the awaited, those that have issued it, but whose GPU has not begun it.
    SeatIds partners;  ///< The other end of a transfer, awaited or not.
    const Communicator* view = nullptr;  ///< A waiter's. Null before init.
    std::string what;                    ///< "ncclCommInitRank", "AllReduce 12", "a receive".
    Moment since;                        ///< Where the ledgers cannot tell.

    std::vector<int> missing_ranks;  ///< Ranks in the communicator that have not entered init.
    /// If not 0, only this many of `awaited` belong to the communicator, and we cannot tell which.
    std::size_t needed = 0;
    bool unplaced = false;  ///< Some of the ranks that it needs are no process that we watch.
    Certainty certainty = Certainty::proved;
    Hold firmest = Hold::forever;  ///< The most that this wait justifies.

    bool all_inside() const { return awaited.empty() && !unplaced; }
    bool before_operations() const { return kind == WaitKind::rendezvous || kind == WaitKind::init; }
};

/// Whether the rank can be waiting at all: it is in action, and its ledger stands still.
bool stands_still(const Scene& scene, SeatId id);

void add_init_waits(const Scene& scene, std::vector<Wait>& waits);
void add_collective_wait(const Scene& scene, const Group& group, std::vector<Wait>& waits);
void add_transfer_waits(const Scene& scene, const Group& group, std::vector<Wait>& waits);

/// A wait for NCCL's id or for PyTorch's store, which only stacks show.
void add_rendezvous_wait(const Scene& scene, std::vector<Wait>& waits);

/// "ncclCommInitRank (communicator 4f9c33ac)".
std::string wait_text(const Wait& wait);

}  // namespace nccl_diag
