#pragma once

#include <string>
#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// A `host_call` waits on the host for all ranks of a communicator, as ncclCommWindowRegister does. A
/// `library` wait is one in Gloo, MPI or a store.
enum class WaitKind { rendezvous, init, collective, p2p, host_call, library };

/// Some ranks wait for some others. With none awaited and none unplaced, all are inside.
struct Wait {
    WaitKind kind = WaitKind::init;
    ProcRefs waiters;
    ProcRefs awaited;
    ProcRefs enqueued;  ///< Of the awaited, those that have issued it, but whose GPU has not begun it.
    ProcRefs partners;  ///< The other end of a send or receive, awaited or not.
    const Communicator* comm = nullptr;  ///< A waiter's. Null before init, and in another library.
    WaitSite site;                       ///< Without the communicator's name: see site_of().
    Moment since;                        ///< When it began, if later than the last advance of its ranks.

    CallSiteId called_at = 0;  ///< Of a send or a receive, in the process that has `comm`.

    std::vector<int> missing_ranks;  ///< Ranks in the communicator that have not entered init.
    /// If not 0, only this many of `awaited` belong to the communicator, and we cannot tell which.
    std::size_t needed = 0;
    bool unplaced = false;  ///< Some of the ranks that it needs are no process that we watch.
    /// It is only by elimination that `awaited` belong to the communicator: the missing ranks may as well
    /// run outside the step.
    bool guessed = false;
    /// No ledger shows an operation pending. The waiters wait for their GPUs, which may have other work.
    bool presumed = false;
    Certainty certainty = Certainty::proved;
    StallClass max_class = StallClass::forever;  ///< The most that this wait justifies.

    bool all_inside() const { return awaited.empty() && !unplaced; }
    bool before_operations() const { return kind == WaitKind::rendezvous || kind == WaitKind::init; }
};

/// Whether the rank can be waiting at all: it is in action, and its ledger stands still.
bool stands_still(const JobView& job, ProcRef id);

bool can_wait(const JobView& job, const CommMember& member);
/// Whether the rank has exited with status 0 and left no operation running.
bool exited_cleanly(const JobView& job, const CommMember& member);
/// Whether the rank has exited with status 0, or has closed the communicator or begun to.
bool has_finished(const JobView& job, const CommMember& member);
/// Whether `peers` holds all its sends and receives.
bool traffic_is_known(const Communicator& comm);
WaitSite collective_site(const Track& track, std::uint64_t number);

/// What a rank has issued last, as nearly as its ledger says.
WaitSite last_operation_site(const Communicator& comm);

WaitSite site_of(const JobView& job, const Wait& wait);

/// All zeros if there has been none.
const PeerTraffic& traffic_with(const Communicator& comm, int peer);

void add_init_waits(const JobView& job, std::vector<Wait>& waits);
void add_collective_wait(const JobView& job, const CommMembers& group, std::vector<Wait>& waits);
void add_p2p_waits(const JobView& job, const CommMembers& group, std::vector<Wait>& waits);
/// After add_collective_wait, whose wait takes the place of one in ncclCommDestroy.
void add_host_call_wait(const JobView& job, const CommMembers& group, std::vector<Wait>& waits);

/// The waits for operations that a peer has issued behind another that cannot finish.
void add_queue_waits(const JobView& job, std::vector<Wait>& waits);

/// The waits of ranks that wait for their GPUs although `waits` has none for them: in a graph's replay, or in
/// an operation that all have issued.
void add_presumed_waits(const JobView& job, std::vector<Wait>& waits);

/// The waits in Gloo, MPI and PyTorch's store, which only stacks show.
void add_library_waits(const JobView& job, std::vector<Wait>& waits);

/// A wait for NCCL's id or for PyTorch's store, which only stacks show.
void add_rendezvous_wait(const JobView& job, std::vector<Wait>& waits);

}  // namespace nccl_diag
