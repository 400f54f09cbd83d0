#pragma once

#include "nccl/communicator.h"

namespace standin {

/// The collectives come first, in the order of ncclComm::sequence_numbers.
enum class Function { broadcast, reduce, all_gather, reduce_scatter, all_reduce, send, receive };

const char* name_of(Function function);

/// One collective, send or receive.
struct Task {
    Function function;
    const void* in;
    void* out;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    /// Or the peer.
    int root;
    cudaStream_t stream;
    std::optional<Scalar> factor;

    /// The profiler's mask when the task was enqueued, and its events.
    int event_mask = 0;
    void* group_api_event = nullptr;
    void* api_event = nullptr;
    void* event = nullptr;
    std::array<void*, channel_count> kernel_events{};

    bool is_p2p() const { return function >= Function::send; }
    size_t bytes() const;
};

/// What one kernel does: a group's tasks on one communicator.
struct Plan {
    std::shared_ptr<ncclComm> comm;
    std::vector<Task> tasks;
    bool captured = false;
};

/// Connects what the plan needs, which blocks until the peers use it too.
void connect_plan(const Plan& plan);
void connect_ring(ncclComm& comm);
/// Runs on the stream's thread. After an error it hangs until the communicator is aborted.
void run_kernel(Plan& plan);
void run_collective(ncclComm& comm, const Task& task);

}  // namespace standin
