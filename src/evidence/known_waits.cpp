#include <array>
#include <string_view>

#include "evidence/stack.h"

namespace nccl_diag {
namespace {

struct Pattern {
    std::string_view start;
    KnownWait wait;
};

// The first match wins.
constexpr auto patterns = std::to_array<Pattern>({
    {"ncclProxy", KnownWait::nccl_helper},
    {"bootstrapRoot", KnownWait::nccl_helper},
    {"rasThreadMain", KnownWait::nccl_helper},
    {"ncclIbAsyncThreadMain", KnownWait::nccl_helper},
    {"persistentSocketThread", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::Watchdog::", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::HeartbeatMonitor::", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::ncclCommWatchdog", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::heartbeatMonitor", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::broadcastUniqueNCCLID", KnownWait::unique_id},
    {"c10d::ProcessGroupNCCL::allgatherUniqueNCCLIDs", KnownWait::store_key},
    {"c10d::ProcessGroupNCCL::WorkNCCL::wait", KnownWait::nccl},
    {"c10d::NCCLComm::waitReady", KnownWait::nccl},
    {"c10d::TCPStore::waitForWorkers", KnownWait::store_clients},
    {"c10d::detail::TCPClient::connect", KnownWait::store_host},
    {"c10d::detail::Socket::connect", KnownWait::store_host},
    {"c10d::TCPStore::wait", KnownWait::store_key},
    {"c10d::TCPStore::get", KnownWait::store_key},
    {"c10d::TCPStore::doWait", KnownWait::store_key},
    {"c10d::FileStore::wait", KnownWait::store_key},
    {"c10d::FileStore::get", KnownWait::store_key},
    {"c10d::Work::wait", KnownWait::mpi},
    {"nccl", KnownWait::nccl},
    {"pnccl", KnownWait::nccl},
    {"cudaStreamSynchronize", KnownWait::cuda},
    {"cudaDeviceSynchronize", KnownWait::cuda},
    {"cudaEventSynchronize", KnownWait::cuda},
    {"cudaStreamQuery", KnownWait::cuda},
    {"cudaEventQuery", KnownWait::cuda},
    {"cudaMemcpy", KnownWait::cuda},
    {"cudaFree", KnownWait::cuda},
    {"cudaLaunch", KnownWait::cuda},
    {"cudaGraphLaunch", KnownWait::cuda},
    {"cuStreamSynchronize", KnownWait::cuda},
    {"cuCtxSynchronize", KnownWait::cuda},
    {"cuEventSynchronize", KnownWait::cuda},
    {"cuMemcpy", KnownWait::cuda},
    {"cuMemFree", KnownWait::cuda},
    {"cuLaunch", KnownWait::cuda},
    {"cuGraphLaunch", KnownWait::cuda},
    {"hipStreamSynchronize", KnownWait::cuda},
    {"hipDeviceSynchronize", KnownWait::cuda},
    {"hipEventSynchronize", KnownWait::cuda},
    {"hipMemcpy", KnownWait::cuda},
    {"MPI_", KnownWait::mpi},
    {"PMPI_", KnownWait::mpi},
    {"PMIx_Fence", KnownWait::pmix},
    {"PMIx_Get", KnownWait::pmix},
    {"PMIx_Lookup", KnownWait::pmix},
});

bool in_nccl_library(const Frame& frame) {
    return frame.module.starts_with("libnccl.so") || frame.module.starts_with("librccl.so");
}

}  // namespace

KnownWait known_wait(const Frame& frame) {
    if (frame.python) return KnownWait::none;
    for (const auto& [start, wait] : patterns) {
        if (!frame.function.starts_with(start)) continue;
        // NCCL's own names go on in upper case: nccl_worker() is the user's.
        const char after = frame.function.size() > start.size() ? frame.function[start.size()] : '\0';
        if (start.ends_with("nccl") && (after < 'A' || after > 'Z')) continue;
        return wait;
    }
    return KnownWait::none;
}

KnownWait known_wait(const std::vector<Frame>& frames) {
    // The outermost wait says why the thread waits; the inner ones only say how.
    for (const Frame& frame : frames) {
        if (const KnownWait wait = known_wait(frame); wait != KnownWait::none) return wait;
        if (in_nccl_library(frame) && !frame.function.starts_with("std::")) return KnownWait::nccl_helper;
    }
    return KnownWait::none;
}

}  // namespace nccl_diag
