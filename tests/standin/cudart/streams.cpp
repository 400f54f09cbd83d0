// Streams, and the events and graphs that order them.
#include <chrono>
#include <thread>

#include "cudart/errors.h"
#include "gpu/gpu.h"

using namespace standin;
using Clock = std::chrono::steady_clock;

struct CUevent_st {
    Marker marker;
    std::shared_ptr<Clock::time_point> time;
    /// Set while the event marks a place in a capture, which a stream joins by waiting for it.
    std::shared_ptr<Graph> graph;
};

struct CUgraph_st {
    std::vector<Node> nodes;
};

struct CUgraphExec_st {
    std::vector<Node> nodes;
};

namespace {

// The user's code must not run on the stream's thread, which passes for one of NCCL's.
cudaError_t call_on_host(cudaStream_t stream, const std::function<void()>& function) {
    Stream::of(stream).submit_work([function] { std::thread(function).join(); });
    return cudaSuccess;
}

}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    return cudaStreamCreateWithFlags(stream, 0);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    *stream =
        Stream::create(flags & cudaStreamNonBlocking ? Stream::Kind::non_blocking : Stream::Kind::blocking);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    if (stream == nullptr) return remember(cudaErrorInvalidResourceHandle);
    Stream::of(stream).destroy();
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    if (Stream::of(stream).idle()) return cudaSuccess;
    // The caller is probably polling, on a core that the stream's thread needs.
    std::this_thread::yield();
    return cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (Stream::of(stream).capture()) return remember(cudaErrorStreamCaptureUnsupported);
    Stream::of(stream).synchronize();
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    if (event->graph && event->graph->capturing) {
        Stream::of(stream).capture_into(event->graph);
    } else {
        Stream::of(stream).wait_for(event->marker);
    }
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    return call_on_host(stream, [=] { function(data); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
    return call_on_host(stream, [=] { callback(stream, cudaSuccess, data); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
    return cudaEventCreateWithFlags(event, 0);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    Stream& stream = Stream::of(handle);
    event->graph = stream.capture();
    if (event->graph) return cudaSuccess;
    event->time = std::make_shared<Clock::time_point>();
    stream.push([time = event->time] { *time = Clock::now(); });
    event->marker = stream.tail();
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    if (event->marker.reached()) return cudaSuccess;
    std::this_thread::yield();
    return cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    event->marker.spin();
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    if (!start->time || !end->time) return remember(cudaErrorInvalidResourceHandle);
    if (!start->marker.reached() || !end->marker.reached()) return cudaErrorNotReady;
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    if (stream == nullptr) return remember(cudaErrorStreamCaptureUnsupported);
    if (Stream::of(stream).capture()) return remember(cudaErrorIllegalState);
    Stream::of(stream).capture_into(std::make_shared<Graph>());
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    const auto captured = Stream::of(stream).capture();
    if (!captured) return remember(cudaErrorIllegalState);
    captured->capturing = false;
    *graph = new CUgraph_st{std::move(captured->nodes)};
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    *status = Stream::of(stream).capture() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
    *executable = new CUgraphExec_st{graph->nodes};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    for (const Node& node : executable->nodes) {
        Stream::of(stream).submit(node);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}
