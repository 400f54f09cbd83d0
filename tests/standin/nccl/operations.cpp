// The public calls that move data.
#include <cstring>

#include "nccl/arithmetic.h"
#include "nccl/group.h"

using namespace standin;

const char* standin::name_of(Function function) {
    constexpr std::array names = {"Broadcast", "Reduce", "AllGather", "ReduceScatter",
                                  "AllReduce", "Send",   "Recv"};
    return names[static_cast<size_t>(function)];
}

size_t Task::bytes() const {
    return count * size_of(type);
}

namespace {

void check_arguments(const char* call, const ncclComm& comm, const Task& task) {
    if (comm.revoked) fail(ncclInvalidUsage, "enqueue.cc:2625", "%s: communicator was revoked", call);
    if (task.root < 0 || task.root >= comm.size) {
        fail(ncclInvalidArgument, "misc/argcheck.cc:48",
             "%s : invalid root %d (root should be in the 0..%d range)", call, task.root, comm.size);
    }
    if (static_cast<unsigned>(task.type) >= ncclNumTypes) {
        fail(ncclInvalidArgument, "misc/argcheck.cc:52", "%s : invalid type %d", call, task.type);
    }
    if (task.op >= ncclNumOps && !comm.user_reductions.contains(task.op)) {
        fail(ncclInvalidArgument, "misc/argcheck.cc:67",
             "%s : reduction operation %d unknown to this communicator", call, task.op);
    }
    info(subsystem::coll,
         "%s: opCount 0 sendbuff %p recvbuff %p count %zu datatype %d op %d root %d comm %p [nranks=%d] "
         "stream %p",
         call, task.in, task.out, task.count, task.type, task.op, task.root, static_cast<const void*>(&comm),
         comm.size, static_cast<void*>(task.stream));
}

ncclResult_t enqueue(ncclComm_t comm, Task task) {
    return in_group([&] {
        const char* call = name_of(task.function);
        check_arguments(call, ready(comm, call), task);
        if (task.op >= ncclNumOps) task.factor = comm->user_reductions[task.op];
        if (task.count > 0 || task.is_p2p()) add_task(*comm, task);
    });
}

/// Which ranks send, or receive, in a collective that NCCL turns into sends and receives.
enum class Who { all, root };

ncclResult_t enqueue_exchange(const char* call, ncclComm_t comm, const Task& whole, Who senders,
                              Who receivers) {
    return in_group([&] {
        check_arguments(call, ready(comm, call), whole);
        const auto among = [&](Who who, int rank) { return who == Who::all || rank == whole.root; };
        for (int peer = 0; peer < comm->size && whole.count > 0; ++peer) {
            Task task = whole;
            task.root = peer;
            task.in = static_cast<const char*>(whole.in) + (receivers == Who::all ? peer * whole.bytes() : 0);
            task.out = static_cast<char*>(whole.out) + (senders == Who::all ? peer * whole.bytes() : 0);
            if (among(senders, comm->rank) && among(receivers, peer)) add_task(*comm, task);
            task.function = Function::receive;
            if (among(senders, peer) && among(receivers, comm->rank)) add_task(*comm, task);
        }
    });
}

}  // namespace

NCCL_CALL(ncclAllReduce, const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
          ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, {Function::all_reduce, in, out, count, type, op, 0, stream});
}

NCCL_CALL(ncclReduce, const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
          ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, {Function::reduce, in, out, count, type, op, root, stream});
}

NCCL_CALL(ncclReduceScatter, const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
          ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, {Function::reduce_scatter, in, out, count, type, op, 0, stream});
}

NCCL_CALL(ncclBroadcast, const void* in, void* out, size_t count, ncclDataType_t type, int root,
          ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, {Function::broadcast, in, out, count, type, ncclSum, root, stream});
}

NCCL_CALL(ncclBcast, void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
          cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

NCCL_CALL(ncclAllGather, const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
          cudaStream_t stream) {
    return enqueue(comm, {Function::all_gather, in, out, count, type, ncclSum, 0, stream});
}

NCCL_CALL(ncclSend, const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
          cudaStream_t stream) {
    return enqueue(comm, {Function::send, in, nullptr, count, type, ncclSum, peer, stream});
}

NCCL_CALL(ncclRecv, void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
          cudaStream_t stream) {
    return enqueue(comm, {Function::receive, nullptr, out, count, type, ncclSum, peer, stream});
}

NCCL_CALL(ncclAlltoAll, const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
          cudaStream_t stream) {
    return enqueue_exchange("AlltoAll", comm, {Function::send, in, out, count, type, ncclSum, 0, stream},
                            Who::all, Who::all);
}

NCCL_CALL(ncclGather, const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
          cudaStream_t stream) {
    return enqueue_exchange("Gather", comm, {Function::send, in, out, count, type, ncclSum, root, stream},
                            Who::all, Who::root);
}

NCCL_CALL(ncclScatter, const void* in, void* out, size_t count, ncclDataType_t type, int root,
          ncclComm_t comm, cudaStream_t stream) {
    return enqueue_exchange("Scatter", comm, {Function::send, in, out, count, type, ncclSum, root, stream},
                            Who::root, Who::all);
}

NCCL_CALL(ncclRedOpCreatePreMulSum, ncclRedOp_t* op, void* scalar, ncclDataType_t type,
          ncclScalarResidence_t residence, ncclComm_t comm) {
    return result_of([&] {
        ready(comm, "ncclRedOpCreatePreMulSum");
        Scalar factor{.address = residence == ncclScalarDevice ? scalar : nullptr};
        if (residence != ncclScalarDevice) memcpy(&factor.value, scalar, size_of(type));
        // As in NCCL, the handle differs from rank to rank.
        const int handle = int{ncclNumOps} + (comm->rank + 1) * 7919 + comm->user_reductions_made++;
        comm->user_reductions[handle] = factor;
        *op = static_cast<ncclRedOp_t>(handle);
    });
}

NCCL_CALL(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
    return result_of([&] {
        if (checked(comm, "ncclRedOpDestroy").user_reductions.erase(op) > 0) return;
        fail(ncclInvalidArgument, "enqueue.cc:2730",
             "ncclRedOpDestroy : operator unknown to this communicator.");
    });
}
