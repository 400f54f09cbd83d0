#include <cstring>
#include <string>

#include "cudart/errors.h"
#include "gpu/gpu.h"

using namespace standin;

cudaError_t cudaMalloc(void** pointer, size_t size) {
    *pointer = allocate(size);
    return *pointer != nullptr ? cudaSuccess : remember(cudaErrorMemoryAllocation);
}

cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
    return cudaMalloc(pointer, size);
}
cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t) {
    return cudaMalloc(pointer, size);
}
cudaError_t cudaMallocHost(void** pointer, size_t size) {
    return cudaMalloc(pointer, size);
}
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
    return cudaMalloc(pointer, size);
}
cudaError_t cudaFreeHost(void* pointer) {
    return cudaFree(pointer);
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned) {
    *device_pointer = host_pointer;
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
    pin(pointer, size);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
    unpin(pointer);
    return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
    if (pointer == nullptr) return cudaSuccess;
    Stream::synchronize_device();
    release(pointer);
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
    Stream& stream = Stream::of(handle);
    // A graph's memory has to last for all its replays.
    if (!stream.capture()) stream.push([pointer] { release(pointer); });
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
    Stream::of(nullptr).synchronize();
    memmove(to, from, size);
    return cudaSuccess;
}

// As in CUDA, the caller's pageable memory is done with when the call returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t handle) {
    Stream& stream = Stream::of(handle);
    if (stream.capture() || is_pinned(from)) {
        stream.submit_work([=] { memmove(to, from, size); });
    } else {
        stream.push([to, staged = std::string(static_cast<const char*>(from), size)] {
            memcpy(to, staged.data(), staged.size());
        });
    }
    if (!stream.capture() && !is_pinned(to)) stream.synchronize();
    return cudaSuccess;
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
    Stream::of(nullptr).synchronize();
    memset(to, value, size);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
    Stream::of(stream).submit_work([=] { memset(to, value, size); });
    return cudaSuccess;
}
