// Streams, and the events and graphs that order them.
#include "cuda/driver.h"
#include "cudart/errors.h"

using namespace standin;

namespace {

cudaError_t remember_failure(cudaError_t result) {
    return result == cudaSuccess ? result : remember(result);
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
    return DRIVER(cuStreamQuery)(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return remember_failure(DRIVER(cuStreamSynchronize)(stream));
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
    return DRIVER(cuLaunchHostFunc)(stream, [=] { function(data); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
    return DRIVER(cuLaunchHostFunc)(stream, [=] { callback(stream, cudaSuccess, data); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
    return cudaEventCreateWithFlags(event, 0);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return DRIVER(cuEventCreate)(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    return DRIVER(cuEventRecord)(event, handle);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return DRIVER(cuEventQuery)(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return DRIVER(cuEventSynchronize)(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    const cudaError_t result = DRIVER(cuEventElapsedTime)(milliseconds, start, end);
    return result == cudaErrorNotReady ? result : remember_failure(result);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    return remember_failure(DRIVER(cuStreamBeginCapture)(stream));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return remember_failure(DRIVER(cuStreamEndCapture)(stream, graph));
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
    return DRIVER(cuGraphLaunch)(executable, stream);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}
