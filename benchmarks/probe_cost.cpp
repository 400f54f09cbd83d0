// The time of each kind of call on an NCCL that does nothing, so that all the difference is the probe's.

#include <vector>

#include "null_nccl.h"
#include "profiler_calls.h"
#include "timing.h"

namespace {

template <typename Step>
void time_calls(const char* name, int calls_in_step, Step step) {
    constexpr int steps = 5000;
    report_time(name, steps * calls_in_step, [&] {
        for (int i = 0; i < steps; ++i) {
            step(i);
        }
    });
}

const ProfilerCalls::Table idle_profiler{
    "idle",
    [](void**, std::uint64_t, int*, const char*, int, int, int, const void*) { return 0; },
    [](void* context, void** event, const nccl_diag::probe::EventDescription*) {
        *event = context;
        return 0;
    },
    [](void*) { return 0; },
    [](void*, int, const std::uint64_t*) { return 0; },
    [](void*) { return 0; },
};

void time_wrappers(Handle comm, const std::vector<Handle>& many) {
    time_calls("all-reduce", 1, [&](int) { all_reduce(comm); });
    time_calls("all-reduce, every size new", 1, [&](int i) { all_reduce(comm, 1 + i); });
    time_calls("all-reduce, 64 communicators", 1, [&](int i) { all_reduce(many[i % many.size()]); });
    time_calls("send", 1, [&](int i) { ncclSend(nullptr, 1, int8, i % 4, comm, nullptr); });
    time_calls("group of a send and a receive, per call", 4, [&](int) {
        ncclGroupStart();
        ncclSend(nullptr, 1, int8, 2, comm, nullptr);
        ncclRecv(nullptr, 1, int8, 0, comm, nullptr);
        ncclGroupEnd();
    });
    time_calls("ncclCommGetAsyncError", 1, [&](int) {
        Result state = 0;
        ncclCommGetAsyncError(comm, &state);
    });
}

void time_profiler(const ProfilerCalls& nccl) {
    const auto launch = [&] {
        nccl.call(false);
        nccl.new_kernel();
        return nccl.collective();
    };
    time_calls("profiler: a collective's launch", 1, [&](int) { launch(); });
    time_calls("profiler: a send's launch", 1, [&](int) { nccl.p2p("Send", 2); });
    void* operation = launch();
    time_calls("profiler: a channel's start and stop", 1,
               [&](int i) { nccl.stop_channel(nccl.start_channel(operation, i % 32)); });
}

}  // namespace

int main() {
    static ProfilerCalls profiler(ProfilerCalls::find() ? ProfilerCalls::find() : &idle_profiler);
    null_nccl()->on_call = [] {
        profiler.init(1, 4, 1);
        return 0;
    };
    Handle comm = new_communicator(4, 1);
    null_nccl()->on_call = nullptr;
    std::vector<Handle> many(64);
    std::ranges::generate(many, [] { return new_communicator(); });
    on_each_request([&] {
        time_wrappers(comm, many);
        time_profiler(profiler);
    });
}
