#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/moment.h"
#include "util/boxed.h"

namespace nccl_diag {

/// Digests are sums modulo this prime.
inline constexpr std::uint64_t digest_modulus = (std::uint64_t{1} << 61) - 1;

/// A place in Process::call_sites. 0 stands for one that is not known.
using CallSiteId = std::uint32_t;

/// The shape of a collective: what must be the same on every rank.
struct Operation {
    std::string function;  ///< "AllReduce".
    std::uint64_t count = 0;
    std::string type;       ///< "float32"; empty if unknown.
    std::string reduction;  ///< "sum", or "custom"; empty if there is none or it is unknown.
    std::optional<int> root;
    /// Below digest_modulus, and equal for operations that NCCL lets meet, though their fields may differ.
    std::uint64_t fingerprint = 0;

    bool operator==(const Operation&) const = default;
};

/// Stands for operations 1 to `count`, with fingerprints h(i). Never taken in the middle of a group.
struct Digest {
    std::uint64_t count = 0;
    std::uint64_t sum = 0;       ///< Of h(i).
    std::uint64_t weighted = 0;  ///< Of i * h(i).

    bool operator==(const Digest&) const = default;
};

struct Shape {
    Operation operation;
    std::uint64_t first_use = 0;  ///< The number of the first operation of this shape; 0 if unknown.
    CallSiteId site = 0;          ///< Of that first use.
    bool has_other_sites = false;

    bool operator==(const Shape&) const = default;
};

/// The detail behind a digest. Sent only when it may be needed.
struct History {
    Digest digest;
    std::vector<Shape> shapes;  ///< Distinct shapes since the start, as far as the ledger had room.
    std::vector<int> recent;  ///< Indices into `shapes`, oldest first. The last is operation `digest.count`.
    std::vector<std::uint64_t> mid_group;  ///< Numbers of those that had a successor in the same group.
    std::vector<CallSiteId> sites;         ///< One for each of `recent`, or none.

    bool operator==(const History&) const = default;
};

/// The collectives of one communicator as one hook saw them, numbered from 1.
struct Track {
    std::uint64_t count = 0;
    /// The latest digest and a few older ones at round counts, which ranks at different places share.
    std::vector<Digest> digests;
    bool regrouped = false;  ///< Some group held several collectives, whose order NCCL may change.
    Boxed<History> history;

    bool operator==(const Track&) const = default;
};

struct P2pCall {
    std::uint64_t bytes = 0;
    CallSiteId site = 0;

    bool operator==(const P2pCall&) const = default;
};

/// Sends to one peer, or receives from it.
struct P2pCounts {
    std::uint64_t called = 0;    ///< By the wrappers.
    std::uint64_t launched = 0;  ///< By the profiler, graph replays included.
    std::uint64_t started = 0;   ///< The highest that the GPU has begun.
    bool running = false;        ///< The GPU is inside one now.
    Digest sizes;  ///< With their sizes in bytes for fingerprints, and modulo 2^64. Empty if these are not
                   ///< known.
    std::vector<P2pCall> recent;  ///< Oldest first. The last is number `sizes.count`.

    bool operator==(const P2pCounts&) const = default;
};

enum class QueuedKind { collective, send, receive };
/// Whether an operation can finish before its peers have begun it. A small send and a broadcast's root can.
enum class Blocking { never, probably, always };

/// What one group has put on a stream: its collectives, or its sends to or receives from one peer.
struct Queued {
    std::uint64_t ticket = 0;  ///< Numbers the process's groups, over all its communicators.
    std::uint32_t stream = 0;
    QueuedKind kind = QueuedKind::collective;
    int peer = 0;
    std::uint64_t first = 0;  ///< Their numbers among the communicator's operations of that kind and peer.
    std::uint64_t last = 0;
    Blocking blocking = Blocking::never;

    bool operator==(const Queued&) const = default;
};

struct PeerTraffic {
    int peer = 0;  ///< Its rank in the communicator.
    P2pCounts sends;
    P2pCounts receives;
    std::uint64_t signals_sent = 0;  ///< By ncclSignal and ncclPutSignal.
    std::uint64_t signals_awaited = 0;

    bool operator==(const PeerTraffic&) const = default;
};

/// Time that the GPU spent in collectives which no rank can leave before the last has arrived.
struct TimeInside {
    Seconds total = 0;
    std::array<std::uint64_t, 4> longer_than{};  ///< How many took over 1 ms, 10 ms, 100 ms and 1 s.

    bool operator==(const TimeInside&) const = default;
};

enum class Origin { unique_id, init_all, split, shrink, grow, unknown };

enum class CommunicatorState {
    initialising,  ///< NCCL has begun the work: not while the call only waits for its group to end.
    ready,
    failed,   ///< Init returned an error.
    closing,  ///< Inside finalize or destroy.
    destroyed,
    aborted,  ///< Abort or revoke has been called.
};

/// What one rank knows of one communicator.
struct Communicator {
    std::uint32_t serial = 0;     ///< Unique within the process, rising in order of creation.
    std::uint64_t id = 0;         ///< The same on every rank. For a unique id's first use, NCCL's own hash.
    std::uint64_t nccl_hash = 0;  ///< As NCCL's logs and RAS name it; 0 if unknown.
    std::uint64_t address = 0;  ///< By which the log's lines refer to it; 0 unless it is known from the log.
    Origin origin = Origin::unknown;
    int rank = -1;  ///< Within the communicator; like `size`, unknown until a split has finished.
    int size = 0;
    std::string init_call;  ///< "ncclCommInitRankConfig".
    std::string name;       ///< Its own, or that of PyTorch's process group, where "0" is the default one.
    CallSiteId made_at = 0;
    CallSiteId closed_at = 0;

    std::uint32_t parent_serial = 0;  ///< Of a split or shrink.
    std::uint32_t child_number = 0;   ///< Counts the parent's splits and shrinks from 1.
    std::vector<int> excluded;        ///< The parent's ranks that a shrink leaves out.
    std::uint32_t children = 0;       ///< Splits and shrinks begun on this communicator.

    CommunicatorState state = CommunicatorState::initialising;
    int error = 0;  ///< The first ncclResult_t that was neither success nor in-progress.
    Moment entered_at;
    Moment changed_at;                ///< When the state or any counter last changed.
    Seconds waited_before_abort = 0;  ///< How long an operation had stood still. Noted by the collector.

    bool wrapped = false;      ///< The preloaded wrappers see its calls.
    bool profiled = false;     ///< The profiler sees its launches, and the GPU starting and finishing them.
    std::uint64_t thread = 0;  ///< The id of the thread that last issued an operation; 0 before the first.
    /// A thread is inside an operation's call, or the end of its group, or that is still in progress on a
    /// non-blocking communicator. NCCL connects ranks there on first use.
    bool in_call = false;
    /// The call that a thread is inside, if it waits for all ranks on the host: "ncclCommWindowRegister".
    std::string host_call;
    std::uint64_t host_calls = 0;  ///< How many of those have begun.
    /// How many of `calls` NCCL turns into sends and receives, which other ranks may post one by one.
    std::uint64_t exchanges = 0;
    /// The CUDA graphs that the process has launched since it captured an operation of this communicator.
    std::uint64_t replays = 0;

    Track calls;                ///< By the wrappers: counted on entry, a graph's only at capture.
    Track launches;             ///< By the profiler: counted when handed to the GPU, at every replay.
    std::uint64_t started = 0;  ///< The highest of `launches` that the GPU has begun.
    std::uint64_t running = 0;  ///< The lowest of `launches` that the GPU is inside now; 0 for none.
    TimeInside time_inside;

    std::vector<PeerTraffic> peers;  ///< Ordered by peer; sent only along with the histories.
    /// What it has issued since its process last finished a wait for the GPU. Sent like `peers`.
    std::vector<Queued> queued;
    bool peers_incomplete = false;  ///< There were more than the ledger holds.
    bool in_p2p = false;            ///< The GPU is inside a send or receive now.
    std::uint64_t p2p_ops = 0;      ///< Sends, receives and signals so far, without the exchanges'.

    bool operator==(const Communicator&) const = default;
};

}  // namespace nccl_diag
