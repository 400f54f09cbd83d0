#pragma once

#include "probe/nccl_abi.h"

/// An NCCL that does nothing, at once, unless a test scripts it.
extern "C" {

using nccl_diag::probe::Handle;
using nccl_diag::probe::Result;
using nccl_diag::probe::UniqueId;

struct NullNccl {
    /// Runs inside every call that could block, and gives its result.
    Result (*on_call)();
    bool id_blocks;  ///< ncclGetUniqueId is such a call too.
    Result async_state;
    /// A split leaves its handle here, and not with its caller, if `defer_split` is set.
    bool defer_split;
    Handle deferred;
    int all_reduces;
};
NullNccl* null_nccl();

Result ncclGetUniqueId(UniqueId* id);
Result ncclCommInitRank(Handle* comm, int size, UniqueId id, int rank);
Result ncclCommInitRankScalable(Handle* comm, int size, int rank, int id_count, const UniqueId* ids,
                                void* config);
Result ncclCommInitAll(Handle* comms, int size, const int* devices);
/// The child has the parent's size, and `key` for its rank.
Result ncclCommSplit(Handle parent, int colour, int key, Handle* comm, void* config);
Result ncclCommShrink(Handle parent, int* excluded, int count, Handle* comm, void* config, int flags);
Result ncclCommGrow(Handle parent, int size, const UniqueId* id, int rank, Handle* comm, void* config);
Result ncclCommGetAsyncError(Handle comm, Result* state);
Result ncclCommFinalize(Handle comm);
Result ncclCommDestroy(Handle comm);
Result ncclCommAbort(Handle comm);
Result ncclGroupStart();
Result ncclGroupEnd();
Result ncclGroupSimulateEnd(void* info);
Result ncclAllReduce(const void* from, void* to, size_t count, int type, int op, Handle comm, void* stream);
Result ncclReduce(const void* from, void* to, size_t count, int type, int op, int root, Handle comm,
                  void* stream);
Result ncclAllGather(const void* from, void* to, size_t count, int type, Handle comm, void* stream);
Result ncclBroadcast(const void* from, void* to, size_t count, int type, int root, Handle comm, void* stream);
/// Calls ncclBroadcast through its public symbol, as NCCL does.
Result ncclBcast(void* data, size_t count, int type, int root, Handle comm, void* stream);
Result ncclSend(const void* data, size_t count, int type, int peer, Handle comm, void* stream);
Result ncclRecv(void* data, size_t count, int type, int peer, Handle comm, void* stream);
}

enum NullType : int { int8 = 0, uint8 = 1, int32 = 2, uint32 = 3, float16 = 6, float32 = 7, bfloat16 = 9 };
enum NullReduction : int { sum = 0, maximum = 2 };

inline Result all_reduce(Handle comm, size_t count = 1024, int type = float32, int reduction = sum) {
    return ncclAllReduce(nullptr, nullptr, count, type, reduction, comm, nullptr);
}

inline UniqueId new_unique_id() {
    UniqueId id{};
    ncclGetUniqueId(&id);
    return id;
}

inline Handle new_communicator(int size = 4, int rank = 1, const UniqueId& id = new_unique_id()) {
    Handle comm = nullptr;
    ncclCommInitRank(&comm, size, id, rank);
    return comm;
}
