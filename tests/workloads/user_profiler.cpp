// A user's own profiler plugin, of version 5.
#include <cstdint>
#include <cstdio>

namespace {

constexpr std::uint64_t collective_event = 2;

int init(void** context, std::uint64_t /*hash*/, int* mask) {
    *context = nullptr;
    *mask = collective_event;
    return 0;
}

int start(void* /*context*/, void** handle, const std::uint64_t* type) {
    *handle = nullptr;
    if (*type == collective_event) dprintf(fileno(stdout), "user_profiler: a collective\n");
    return 0;
}

int ignore() {
    return 0;
}

}  // namespace

struct Profiler {
    const char* name = "user_profiler";
    decltype(&init) on_init = init;
    decltype(&start) on_start = start;
    decltype(&ignore) on_stop = ignore, on_state = ignore, on_finalize = ignore;
};

Profiler ncclProfiler_v5;
