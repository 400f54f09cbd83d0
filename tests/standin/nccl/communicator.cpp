// The public calls that ask about a communicator or end it.
#include "nccl/communicator.h"

#include <unistd.h>

#include "nccl/group.h"
#include "nccl/profiler.h"
#include "nccl/release.h"

using namespace standin;

namespace {

void await_group(const ncclComm& comm) {
    for (const Spinner spinner; comm.state == ncclInProgress;) {
        spinner.pause();
    }
}

void tear_down(ncclComm& comm, const char* how) {
    const std::shared_ptr<ncclComm> last = std::move(comm.self);
    await_group(comm);
    comm.last_kernel.spin();
    // A graph may outlive its communicator; its kernels then do nothing.
    comm.aborted = true;
    profiler::detach(comm);
    comm.listener.reset();
    comm.bootstrap_next = {};
    comm.bootstrap_previous = {};
    comm.ring = {};
    comm.p2p = {};
    if (release_imitated.version >= 23007) return;  // The line has moved to a subsystem that is off.
    info(subsystem::init, "comm %p rank %d nranks %d cudaDev %d busId %lx - %s COMPLETE",
         static_cast<void*>(&comm), comm.rank, comm.size, comm.device, comm.bus_id(), how);
}

}  // namespace

ncclComm& standin::checked(ncclComm_t comm, const char* call) {
    if (comm == nullptr) fail(ncclInvalidArgument, "misc/argcheck.cc:30", "%s : comm argument is NULL", call);
    return *comm;
}

ncclComm& standin::ready(ncclComm_t comm, const char* call) {
    if (checked(comm, call).state == ncclInProgress && !comm->blocking) {
        fail(ncclInvalidArgument, "init.cc:367",
             "Attempt to use communicator before the previous operation returned ncclSuccess");
    }
    if (const ncclResult_t error = comm->state; error != ncclSuccess && error != ncclInProgress)
        throw Failure{error};
    if (const ncclResult_t error = comm->network_error) throw Failure{error};
    return *comm;
}

void standin::interrupt_kernels(ncclComm& comm) {
    comm.aborted = true;
    await_group(comm);
    comm.last_kernel.spin();
    comm.aborted = false;
}

NCCL_CALL(ncclCommFinalize, ncclComm_t comm) {
    if (comm == nullptr) return ncclSuccess;
    return in_group([&] { add_job(ready(comm, "ncclCommFinalize"), [comm] { comm->last_kernel.spin(); }); });
}

NCCL_CALL(ncclCommDestroy, ncclComm_t comm) {
    if (comm == nullptr) return ncclSuccess;
    // From 2.32 it waits for the other ranks, unless they have gone.
    if (release_imitated.version >= 23200) result_of([&] { meet_on_host(*comm); });
    while (comm->channel_event_stuck) {
        pause();
    }
    tear_down(*comm, "Destroy");
    return ncclSuccess;
}

NCCL_CALL(ncclCommAbort, ncclComm_t comm) {
    if (comm == nullptr) return ncclSuccess;
    comm->aborted = true;
    tear_down(*comm, "Abort");
    return ncclSuccess;
}

NCCL_CALL(ncclCommRevoke, ncclComm_t comm, int /*flags*/) {
    if (comm == nullptr) return ncclSuccess;
    interrupt_kernels(*comm);
    comm->revoked = true;
    return ncclSuccess;
}

NCCL_CALL(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t* error) {
    return result_of([&] {
        *error = checked(comm, "ncclGetAsyncError").state;
        // The caller is probably polling, on a core that the work needs.
        if (*error == ncclInProgress) comm->polls.pause();
        if (*error == ncclSuccess || (*error == ncclInProgress && comm->blocking))
            *error = comm->network_error;
    });
}

NCCL_CALL(ncclCommCount, ncclComm_t comm, int* count) {
    return result_of([&] { *count = ready(comm, "CommCount").size; });
}

NCCL_CALL(ncclCommCuDevice, ncclComm_t comm, int* device) {
    return result_of([&] { *device = ready(comm, "CommCuDevice").device; });
}

NCCL_CALL(ncclCommUserRank, ncclComm_t comm, int* rank) {
    return result_of([&] { *rank = ready(comm, "CommUserRank").rank; });
}

// Sockets gain nothing from registered buffers.
NCCL_CALL(ncclCommRegister, ncclComm_t comm, void* buffer, size_t /*size*/, void** handle) {
    *handle = buffer;
    return result_of([&] { checked(comm, "ncclCommRegister"); });
}

NCCL_CALL(ncclCommDeregister, ncclComm_t comm, void* /*handle*/) {
    return result_of([&] { checked(comm, "ncclCommDeregister"); });
}

NCCL_CALL(ncclMemAlloc, void** pointer, size_t size) {
    *pointer = allocate(size);
    return *pointer != nullptr ? ncclSuccess : ncclUnhandledCudaError;
}

NCCL_CALL(ncclMemFree, void* pointer) {
    Stream::synchronize_device();
    release(pointer);
    return ncclSuccess;
}

NCCL_CALL(ncclGetVersion, int* version) {
    if (version == nullptr) return ncclInvalidArgument;
    *version = release_imitated.version;
    return ncclSuccess;
}

extern "C" const char* pncclGetLastError(ncclComm_t /*comm*/) {
    return last_warning();
}
extern "C" [[gnu::weak, gnu::alias("pncclGetLastError")]] const char* ncclGetLastError(ncclComm_t);

extern "C" const char* pncclGetErrorString(ncclResult_t result) {
    constexpr std::array texts = {"no error",
                                  "unhandled cuda error",
                                  "unhandled system error",
                                  "internal error",
                                  "invalid argument",
                                  "invalid usage",
                                  "remote process exited or there was a network error",
                                  "NCCL operation in progress"};
    return static_cast<size_t>(result) < texts.size() ? texts[result] : "unknown result code";
}
extern "C" [[gnu::weak, gnu::alias("pncclGetErrorString")]] const char* ncclGetErrorString(ncclResult_t);
