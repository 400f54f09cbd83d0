#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "gpu/gpu.h"

namespace standin {
namespace {

struct PinnedRanges {
    std::mutex mutex;
    std::map<uintptr_t, size_t> sizes;
};

// Never destroyed, because streams may still run at exit.
PinnedRanges& pinned_ranges() {
    static auto* ranges = new PinnedRanges;
    return *ranges;
}

}  // namespace

int device_count() {
    const char* count = getenv("STANDIN_GPUS");
    return count != nullptr ? atoi(count) : 8;
}

int& current_device() {
    thread_local int device = 0;
    return device;
}

void* allocate(size_t size) {
    void* pointer = calloc(std::max<size_t>(size, 1), 1);
    if (pointer != nullptr) pin(pointer, size);
    return pointer;
}

void release(void* pointer) {
    unpin(pointer);
    free(pointer);
}

void pin(void* pointer, size_t size) {
    const std::lock_guard lock(pinned_ranges().mutex);
    pinned_ranges().sizes[reinterpret_cast<uintptr_t>(pointer)] = size;
}

void unpin(void* pointer) {
    const std::lock_guard lock(pinned_ranges().mutex);
    pinned_ranges().sizes.erase(reinterpret_cast<uintptr_t>(pointer));
}

bool is_pinned(const void* pointer) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const std::lock_guard lock(pinned_ranges().mutex);
    auto range = pinned_ranges().sizes.upper_bound(address);
    if (range == pinned_ranges().sizes.begin()) return false;
    --range;
    return address < range->first + range->second;
}

void start_thread(void* (*entry)(void*), void* argument) {
    pthread_t thread{};
    if (const int error = pthread_create(&thread, nullptr, entry, argument)) {
        fprintf(stderr, "stand-in: cannot start a thread: %s\n", strerror(error));
        abort();
    }
    pthread_detach(thread);
}

}  // namespace standin
