// For call_site_cost.py: the time of calls on an NCCL that does nothing, made below that script's frames.

#include <unistd.h>

#include <thread>

#include "null_nccl.h"
#include "timing.h"

namespace {

Handle communicator() {
    static Handle comm = new_communicator(4, 1);
    return comm;
}

}  // namespace

extern "C" void time_calls(const char* name) {
    constexpr int calls = 5000;
    report_time(name, calls, [] {
        for (int i = 0; i < calls; ++i) {
            all_reduce(communicator());
        }
    });
    std::fflush(stdout);
}

/// A call after a pause finds the CPU's caches cold.
extern "C" void time_calls_apart(const char* name) {
    report_time<101>(
        name, 1, [] { all_reduce(communicator()); }, [] { usleep(1000); });
    std::fflush(stdout);
}

/// As in a backward pass: in a burst, and then as far apart as the buckets of a large model's gradients.
extern "C" void time_calls_on_another_thread(const char* burst, const char* apart) {
    std::thread([&] {
        time_calls(burst);
        time_calls_apart(apart);
    }).join();
}
