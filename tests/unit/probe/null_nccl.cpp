#include "null_nccl.h"

#include <cstring>

namespace {

struct NullCommunicator {
    std::uint64_t magic = 0x0280028002800280;
    int rank;
    int size;
};

NullNccl script;

Result act() {
    return script.on_call ? script.on_call() : 0;
}

NullCommunicator& communicator(Handle comm) {
    return *static_cast<NullCommunicator*>(comm);
}

Result make(Handle* comm, int size, int rank) {
    *comm = new NullCommunicator{.rank = rank, .size = size};
    const Result result = act();
    if (nccl_diag::probe::is_error(result)) {
        delete &communicator(*comm);
        *comm = nullptr;
    }
    return result;
}

Result unmake(Handle comm) {
    const Result result = act();
    delete &communicator(comm);
    return result;
}

}  // namespace

// clang-format off
extern "C" {

NullNccl* null_nccl() { return &script; }
Result ncclGetVersion(int* version) { *version = 22809; return 0; }
Result ncclCommUserRank(Handle comm, int* rank) { *rank = communicator(comm).rank; return 0; }
Result ncclCommCount(Handle comm, int* size) { *size = communicator(comm).size; return 0; }
Result ncclCommGetAsyncError(Handle, Result* state) { *state = script.async_state; return 0; }
Result ncclCommInitRank(Handle* comm, int size, UniqueId, int rank) { return make(comm, size, rank); }
Result ncclCommFinalize(Handle) { return act(); }
Result ncclCommDestroy(Handle comm) { return unmake(comm); }
Result ncclCommAbort(Handle comm) { return unmake(comm); }
Result ncclGroupStart() { return 0; }
Result ncclGroupEnd() { return act(); }
Result ncclGroupSimulateEnd(void*) { return 0; }
Result ncclAllReduce(const void*, void*, size_t, int, int, Handle, void*) { ++script.all_reduces; return act(); }
Result ncclReduce(const void*, void*, size_t, int, int, int, Handle, void*) { return act(); }
Result ncclAllGather(const void*, void*, size_t, int, Handle, void*) { return act(); }
Result ncclBroadcast(const void*, void*, size_t, int, int, Handle, void*) { return act(); }
Result ncclSend(const void*, size_t, int, int, Handle, void*) { return act(); }
Result ncclRecv(void*, size_t, int, int, Handle, void*) { return act(); }
// clang-format on

Result ncclBcast(void* data, size_t count, int type, int root, Handle comm, void* stream) {
    return ncclBroadcast(data, data, count, type, root, comm, stream);
}

Result ncclGetUniqueId(UniqueId* id) {
    static std::uint64_t made = 0;
    *id = {};
    std::memcpy(id->bytes, &++made, sizeof made);
    return script.id_blocks ? act() : 0;
}

Result ncclCommInitRankScalable(Handle* comm, int size, int rank, int, const UniqueId*, void*) {
    return make(comm, size, rank);
}

Result ncclCommInitAll(Handle* comms, int size, const int*) {
    for (int rank = 0; rank < size; ++rank) {
        make(&comms[rank], size, rank);
    }
    return 0;
}

Result ncclCommSplit(Handle parent, int colour, int key, Handle* comm, void*) {
    *comm = nullptr;
    if (colour == nccl_diag::probe::no_colour) return act();
    return make(script.defer_split ? &script.deferred : comm, communicator(parent).size, key);
}

Result ncclCommShrink(Handle parent, int*, int count, Handle* comm, void*, int) {
    return make(comm, communicator(parent).size - count, 0);
}

Result ncclCommGrow(Handle parent, int size, const UniqueId*, int rank, Handle* comm, void*) {
    return make(comm, size, parent ? communicator(parent).rank : rank);
}
}
