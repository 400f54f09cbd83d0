// The driver's functions that a watcher may want to see, and the thread on which it runs host functions.
#include "cuda/driver.h"

#include <pthread.h>

#include <map>
#include <string_view>
#include <thread>

#include "gpu/gpu.h"

using namespace standin;

namespace {

// The caller is probably polling, on a core that the stream's thread needs.
cudaError_t answer_query(bool done) {
    if (!done) std::this_thread::yield();
    return done ? cudaSuccess : cudaErrorNotReady;
}

void* run_host_function(void* function) {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
}

}  // namespace

cudaError_t cuStreamQuery(cudaStream_t stream) {
    return answer_query(Stream::of(stream).idle());
}

cudaError_t cuEventQuery(cudaEvent_t event) {
    return answer_query(event->marker.reached());
}

cudaError_t cuStreamSynchronize(cudaStream_t stream) {
    if (Stream::of(stream).capture()) return cudaErrorStreamCaptureUnsupported;
    Stream::of(stream).synchronize();
    return cudaSuccess;
}

cudaError_t cuEventSynchronize(cudaEvent_t event) {
    event->marker.spin();
    return cudaSuccess;
}

cudaError_t cuCtxSynchronize() {
    Stream::synchronize_device();
    return cudaSuccess;
}

cudaError_t cuStreamBeginCapture(cudaStream_t stream) {
    if (stream == nullptr) return cudaErrorStreamCaptureUnsupported;
    if (Stream::of(stream).capture()) return cudaErrorIllegalState;
    Stream::of(stream).capture_into(std::make_shared<Graph>());
    return cudaSuccess;
}

cudaError_t cuStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    const auto captured = Stream::of(stream).capture();
    if (!captured) return cudaErrorIllegalState;
    captured->capturing = false;
    *graph = new CUgraph_st{std::move(captured->nodes)};
    return cudaSuccess;
}

cudaError_t cuGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    for (const Node& node : executable->nodes) {
        Stream::of(stream).submit(node);
    }
    return cudaSuccess;
}

// The user's code must not run on the stream's thread, which passes for one of NCCL's.
cudaError_t cuLaunchHostFunc(cudaStream_t stream, const std::function<void()>& function) {
    Stream::of(stream).submit_work([own = function]() mutable {
        pthread_t thread{};
        if (pthread_create(&thread, nullptr, run_host_function, &own) == 0) pthread_join(thread, nullptr);
    });
    return cudaSuccess;
}

cudaError_t cuEventCreate(cudaEvent_t* event, unsigned /*flags*/) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cuEventRecord(cudaEvent_t event, cudaStream_t handle) {
    Stream& stream = Stream::of(handle);
    event->graph = stream.capture();
    if (event->graph) return cudaSuccess;
    event->time = std::make_shared<std::chrono::steady_clock::time_point>();
    stream.push([time = event->time] { *time = std::chrono::steady_clock::now(); });
    event->marker = stream.tail();
    return cudaSuccess;
}

cudaError_t cuEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    if (!start->time || !end->time) return cudaErrorInvalidResourceHandle;
    if (!start->marker.reached() || !end->marker.reached()) return cudaErrorNotReady;
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
}

cudaError_t cuStreamIsCapturing(cudaStream_t stream, int* status) {
    *status = Stream::of(stream).capture() ? 1 : 0;
    return cudaSuccess;
}

cudaError_t cuThreadExchangeStreamCaptureMode(int* mode) {
    thread_local int own = 0;
    std::swap(own, *mode);
    return cudaSuccess;
}

// Each device has one context.
cudaError_t cuCtxGetCurrent(void** context) {
    *context = reinterpret_cast<void*>(std::uintptr_t{1} + current_device());
    return cudaSuccess;
}

cudaError_t cuCtxGetId(void* context, unsigned long long* id) {
    *id = reinterpret_cast<std::uintptr_t>(context);
    return cudaSuccess;
}

cudaError_t cuGetProcAddress_v2(const char* name, void** function) {
#define ENTRY(function) \
    { #function, reinterpret_cast < void*>(function) }
    static const std::map<std::string_view, void*> functions{
        ENTRY(cuStreamQuery),      ENTRY(cuEventQuery),     ENTRY(cuStreamSynchronize),
        ENTRY(cuEventSynchronize), ENTRY(cuCtxSynchronize), ENTRY(cuStreamBeginCapture),
        ENTRY(cuStreamEndCapture), ENTRY(cuGraphLaunch),    ENTRY(cuLaunchHostFunc),
        ENTRY(cuEventCreate),      ENTRY(cuEventRecord),    ENTRY(cuEventElapsedTime)};
    *function = functions.at(name);
    return cudaSuccess;
}
