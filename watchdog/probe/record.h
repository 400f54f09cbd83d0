#pragma once

#include "ledger/layout.h"
#include "probe/counts_writer.h"
#include "probe/nccl_abi.h"

namespace nccl_diag::probe {

struct Record;

/// A communicator's part in a thread's group. A call outside any group is a group of one.
struct GroupPart {
    static constexpr std::size_t entry_count = ledger::direction_count * ledger::peer_capacity;

    ledger::Cell<const void*> owner;
    Record* next;
    bool has_operations;
    bool has_lifecycle;  ///< The group has its init, finalize or destroy.
    bool needs_all_ranks;
    bool has_large_send;
    ledger::HostCall host_call;
    std::uint32_t stream;
    std::uint32_t collective_count;
    std::uint32_t p2p_count;
    std::uint32_t exchange_count;
    std::uint32_t touched_count;
    std::uint16_t touched[entry_count];  ///< The entries of `waiting` that are not 0.
    std::uint32_t waiting[entry_count];  ///< By direction_count * peer + direction.
};

/// What is needed to finish an init, and to name the communicator's children as NCCL will.
struct Lineage {
    Handle* result;                ///< Where NCCL puts the handle, until we have it.
    const void* init;              ///< The real init function, which identifies the copy of NCCL.
    bool colourless;               ///< A split that makes no communicator on this rank.
    std::uint64_t base_id;         ///< The id before HashReuse has made it unique.
    std::uint64_t predicted_hash;  ///< The hash that we expect NCCL to give it; 0 if we cannot tell.
    std::uint64_t magic;           ///< NCCL derives a grown communicator's magic from this.
    std::uint32_t children;        ///< Splits and shrinks.
    std::int32_t splits;           ///< Splits and grows: the calls that every rank makes.
};

enum class Closing : std::uint8_t { no, finalize, destroy };

/// The state of the thread that hands operations to the GPU.
struct alignas(ledger::cache_line) LaunchState {
    ledger::Cell<bool> capturing;  ///< The latest call was captured into a CUDA graph.
    std::uint32_t kernel;          ///< Counts kernels, each of which may hold several operations.
    std::uint64_t next_sequence[static_cast<int>(ledger::Function::scatter) + 1];
    CountsWriter counts;
};

/// The state of NCCL's proxy thread, which reports the GPU's progress.
struct alignas(ledger::cache_line) GpuState {
    std::uint32_t kernel;
    std::uint64_t timed_until_ns;
    std::uint64_t timed_since_ns[ledger::channel_count];  ///< 0 unless this channel times its collective.
};

/// The probe's private side of one slot of the ledger. Starts as zeros.
struct Record {
    ledger::Summary* summary;
    ledger::Detail* detail;
    ledger::Cell<Handle> handle;
    ledger::Cell<bool> nonblocking;
    ledger::Cell<bool> awaited;    ///< A call has returned, but its work goes on in NCCL's threads.
    ledger::Cell<bool> splitting;  ///< The same for a split or shrink of this communicator.
    std::uint16_t slot;
    bool live;
    bool has_profiler;
    bool sees_replays;  ///< The profiler sees graph replays, since channel events are on.
    Closing closing;
    ledger::Identity identity;
    Lineage lineage;
    CountsWriter calls;
    GroupPart group;
    LaunchState launch;
    GpuState gpu;

    std::uint32_t serial() const { return summary->life.serial.get(); }
    ledger::State state() const { return summary->life.state.get(); }
    void bump_revision() const { summary->life.revision.add_shared(1); }

    void set_state(ledger::State state) const {
        summary->life.state.set(state);
        bump_revision();
    }

    void publish_identity() const {
        summary->life.identity.set(identity);
        bump_revision();
    }

    void note_result(Result result) const {
        if (is_error(result) && summary->life.error.replace(0, result)) bump_revision();
    }

    /// Its place in Detail::peers, which is made on first use; peer_capacity if there is no room.
    std::size_t peer_index(int rank) const {
        const auto key = static_cast<std::uint32_t>(rank) + 1;
        const std::size_t home = static_cast<std::uint32_t>(rank) % ledger::peer_capacity;
        return detail->peers[home].rank_plus_one.get() == key ? home : place_peer(key, home);
    }

  private:
    std::size_t place_peer(std::uint32_t key, std::size_t home) const;
};

}  // namespace nccl_diag::probe
