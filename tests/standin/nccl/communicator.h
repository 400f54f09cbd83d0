#pragma once

#include <nccl.h>

#include <array>
#include <map>
#include <string>

#include "gpu/gpu.h"
#include "nccl/log.h"
#include "nccl/socket.h"

/// Defines pncclNAME with the weak alias ncclNAME. As in NCCL, the library's own calls to it can be
/// intercepted.
#define NCCL_CALL(name, ...)                                                        \
    extern "C" [[gnu::weak, gnu::alias("p" #name)]] ncclResult_t name(__VA_ARGS__); \
    extern "C" ncclResult_t p##name(__VA_ARGS__)

namespace standin {

constexpr int channel_count = 2;

struct Peer {
    Address address;
    uint64_t host;
    int device;
    int version;
    bool infiniband;
};

/// The connections of one purpose, by peer.
struct Links {
    std::vector<Socket> to, from;
};

/// The factor of a PreMulSum: its bytes, or where they will be when the operation runs.
struct Scalar {
    uint64_t value = 0;
    const void* address = nullptr;
};

}  // namespace standin

struct ncclComm {
    /// Holds the communicator until it is destroyed. Work in flight has references of its own.
    std::shared_ptr<ncclComm> self;
    int rank = 0, size = 0, device = standin::current_device();
    uint64_t hash = 0, magic = 0;
    bool blocking = true;
    std::string name;

    std::atomic<bool> aborted = false;
    /// Of the last group: in progress, or how it ended.
    std::atomic<ncclResult_t> state = ncclSuccess;
    std::atomic<ncclResult_t> network_error = ncclSuccess;
    bool revoked = false;
    int split_count = 0;

    std::unique_ptr<standin::Listener> listener;
    standin::Socket bootstrap_next, bootstrap_previous;
    std::vector<standin::Peer> peers;
    standin::Links ring, p2p;

    /// A communicator's kernels run in order, whatever their streams.
    standin::Marker last_kernel;
    bool has_graphs = false;
    int64_t operations_started = 0;
    std::map<int, standin::Scalar> user_reductions;
    int user_reductions_made = 0;

    void* profiler_context = nullptr;
    bool profiled = false;
    /// The GPU has counted work that the host has not, and a channel event then waits for ever.
    bool counters_apart = false;
    bool channel_event_stuck = false;
    std::array<uint64_t, 5> sequence_numbers{};

    int next() const { return (rank + 1) % size; }
    int previous() const { return (rank + size - 1) % size; }
    long bus_id() const { return long{standin::bus_number(device)} << 12; }
    /// Paces a program that polls a non-blocking communicator.
    standin::Spinner polls;

    standin::NetworkWait network_wait() const { return {&aborted}; }
};

namespace standin {

ncclComm& checked(ncclComm_t comm, const char* call);
/// Also fails while a non-blocking communicator is busy.
ncclComm& ready(ncclComm_t comm, const char* call);
/// Returns once every rank has called it.
void meet_on_host(ncclComm& comm);
/// Makes the communicator's kernels give up, and waits until they have.
void interrupt_kernels(ncclComm& comm);

}  // namespace standin
