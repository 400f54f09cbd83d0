#pragma once

#include <bit>

#include "probe/nccl_abi.h"
#include "probe/record.h"

/// The profiler's events: operations handed to the GPU, and the GPU starting and finishing them.
namespace nccl_diag::probe {

/// The handle that NCCL keeps for an event. It holds all that we need to know later, because the host may run
/// further ahead of the GPU than any table would reach.
struct EventHandle {
    enum Kind : std::uint8_t { none, captured_call, collective, timed_collective, send, receive };

    static constexpr unsigned kernel_bits = 10;
    static constexpr unsigned number_bits = 24;
    static constexpr unsigned generation_bits = 7;

    std::uint64_t kind : 3;
    std::uint64_t on_gpu : 1;  ///< It is for one channel's share of the operation.
    std::uint64_t slot : 10;
    std::uint64_t generation : generation_bits;  ///< The low bits of the record's serial.
    std::uint64_t kernel : kernel_bits;
    std::uint64_t place : 9;  ///< The peer's index; on the GPU, the channel.
    std::uint64_t number : number_bits;

    static EventHandle from(void* handle) { return std::bit_cast<EventHandle>(handle); }
    void* handle() const { return std::bit_cast<void*>(*this); }
};
static_assert(ledger::slot_count <= 1 << 10 && ledger::peer_capacity < 1 << 9);

/// `replayed` says that the operation comes from a CUDA graph.
EventHandle launch_collective(Record& record, const CollectiveFields& fields, bool replayed);
EventHandle launch_p2p(Record& record, const P2pFields& fields, bool replayed);

/// Releases that cannot report the GPU show a graph's replays on some ranks only. This notices the first.
void check_sequence(Record& record, const CollectiveFields& fields);

EventHandle start_channel(EventHandle operation, unsigned channel, std::uint64_t timer_ns);
/// `timer_ns` is 0 if unknown. A repeated or stray stop does nothing.
void stop_channel(EventHandle share, std::uint64_t timer_ns);

}  // namespace nccl_diag::probe
