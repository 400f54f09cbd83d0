#include <algorithm>
#include <array>
#include <string_view>

#include "stacks/known_waits.h"

namespace nccl_diag {
namespace {

struct Pattern {
    std::string_view start;
    KnownWait wait;
};

// The first match wins.
constexpr auto patterns = std::to_array<Pattern>({
    {"c10d::ProcessGroupNCCL::Watchdog::", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::HeartbeatMonitor::", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::ncclCommWatchdog", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::heartbeatMonitor", KnownWait::nccl_helper},
    {"c10d::ProcessGroupNCCL::broadcastUniqueNCCLID", KnownWait::unique_id},
    {"c10d::ProcessGroupNCCL::allgatherUniqueNCCLIDs", KnownWait::store_key},
    {"c10d::ProcessGroupNCCL::WorkNCCL::wait", KnownWait::nccl},
    {"c10d::NCCLComm::waitReady", KnownWait::nccl},
    {"c10d::nccl2::ProcessGroupNCCL::timeoutWatchdog", KnownWait::nccl_helper},
    {"c10d::nccl2::NCCLBootstrap::exchangeUniqueId", KnownWait::unique_id},
    {"c10d::nccl2::WorkNCCL::wait", KnownWait::nccl},
    {"c10d::nccl2::waitForNcclCompletion", KnownWait::nccl},
    {"c10d::TCPStore::waitForWorkers", KnownWait::store_clients},
    {"c10d::detail::TCPClient::connect", KnownWait::store_host},
    {"c10d::detail::Socket::connect", KnownWait::store_host},
    {"c10d::TCPStore::wait", KnownWait::store_key},
    {"c10d::TCPStore::get", KnownWait::store_key},
    {"c10d::TCPStore::doWait", KnownWait::store_key},
    {"c10d::FileStore::wait", KnownWait::store_key},
    {"c10d::FileStore::get", KnownWait::store_key},
    {"c10d::Work::wait", KnownWait::gloo},
    {"c10d::ProcessGroupGloo::RecvWork::wait", KnownWait::gloo_p2p},
    {"c10d::ProcessGroupGloo::SendWork::wait", KnownWait::gloo_p2p},
    {"c10d::ProcessGroupGloo::monitoredBarrier", KnownWait::gloo},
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

/// The C and C++ runtimes start every thread.
bool starts_threads(const Frame& frame) {
    return frame.module.starts_with("libc.") || frame.module.starts_with("libc-") ||
           frame.module.starts_with("libpthread") || frame.module.starts_with("libstdc++") ||
           frame.function.starts_with("std::") || frame.function.starts_with("execute_native_thread");
}

/// Where NCCL is linked into the program, only their names tell its threads.
bool is_nccl_thread_function(const Frame& frame) {
    constexpr std::string_view starts[] = {"ncclProxy", "bootstrapRoot", "rasThreadMain",
                                           "persistentSocketThread"};
    const std::string_view name = frame.function;
    return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); }) ||
           (name.starts_with("nccl") && (name.ends_with("ThreadMain") || name.ends_with("ThreadFunc") ||
                                         name.ends_with("Thread") || name.ends_with("Progress")));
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

const Frame* thread_function(const std::vector<Frame>& frames) {
    const auto found = std::ranges::find_if_not(frames, starts_threads);
    return found == frames.end() ? nullptr : &*found;
}

KnownWait known_wait(const std::vector<Frame>& frames) {
    // A thread that NCCL has started is its own, whatever it is called. One that does a call's work, as for a
    // non-blocking init, says nothing of what the program does meanwhile.
    const Frame* first = thread_function(frames);
    if (first != nullptr && first != frames.data() && in_nccl_library(*first)) return KnownWait::nccl_helper;
    // The outermost wait says why the thread waits; the inner ones only say how.
    for (const Frame& frame : frames) {
        if (is_nccl_thread_function(frame)) return KnownWait::nccl_helper;
        if (const KnownWait wait = known_wait(frame); wait != KnownWait::none) return wait;
        if (in_nccl_library(frame) && !frame.function.starts_with("std::")) return KnownWait::nccl_helper;
    }
    return KnownWait::none;
}

}  // namespace nccl_diag
