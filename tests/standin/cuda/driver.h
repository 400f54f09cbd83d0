// The stand-in's libcuda. As CUDA's own runtime does, ours opens it and asks it for each function.
#pragma once

#include <dlfcn.h>

#include <chrono>

#include "gpu/gpu.h"

struct CUevent_st {
    standin::Marker marker;
    std::shared_ptr<std::chrono::steady_clock::time_point> time;
    /// Set while the event marks a place in a capture, which a stream joins by waiting for it.
    std::shared_ptr<standin::Graph> graph;
};

struct CUgraph_st {
    std::vector<standin::Node> nodes;
};

struct CUgraphExec_st {
    std::vector<standin::Node> nodes;
};

extern "C" {
cudaError_t cuStreamQuery(cudaStream_t stream);
cudaError_t cuEventQuery(cudaEvent_t event);
cudaError_t cuStreamSynchronize(cudaStream_t stream);
cudaError_t cuEventSynchronize(cudaEvent_t event);
cudaError_t cuCtxSynchronize();
cudaError_t cuStreamBeginCapture(cudaStream_t stream);
cudaError_t cuStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cuGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cuLaunchHostFunc(cudaStream_t stream, const std::function<void()>& function);
cudaError_t cuEventCreate(cudaEvent_t* event, unsigned flags);
cudaError_t cuEventRecord(cudaEvent_t event, cudaStream_t handle);
cudaError_t cuEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cuStreamIsCapturing(cudaStream_t stream, int* status);
cudaError_t cuThreadExchangeStreamCaptureMode(int* mode);
cudaError_t cuCtxGetCurrent(void** context);
cudaError_t cuCtxGetId(void* context, unsigned long long* id);
cudaError_t cuGetProcAddress_v2(const char* name, void** function);
}

namespace standin {

inline void* driver_function(const char* name) {
    static const auto get = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
    void* function = nullptr;
    get(name, &function);
    return function;
}

}  // namespace standin

#define DRIVER(function) reinterpret_cast<decltype(&(function))>(standin::driver_function(#function))
