#include "probe/driver_hooks.h"

#include <array>
#include <string_view>
#include <utility>

#include "probe/agent_link.h"
#include "probe/watch.h"

namespace nccl_diag::probe {

ledger::Cell<int> open_captures;

namespace {

enum class DriverCall : std::uint8_t { other, look_up, begin_capture, end_capture, launch_graph, poll, wait };

constexpr std::pair<std::string_view, DriverCall> driver_calls[] = {
    {"cuGetProcAddress", DriverCall::look_up},
    {"cuStreamBeginCapture", DriverCall::begin_capture},
    {"cuStreamBeginCaptureToGraph", DriverCall::begin_capture},
    {"cuStreamEndCapture", DriverCall::end_capture},
    {"cuGraphLaunch", DriverCall::launch_graph},
    {"cuStreamQuery", DriverCall::poll},
    {"cuEventQuery", DriverCall::poll},
    {"cuStreamSynchronize", DriverCall::wait},
    {"cuEventSynchronize", DriverCall::wait},
    {"cuCtxSynchronize", DriverCall::wait},
    {"cuMemcpyDtoH", DriverCall::wait},
};

constexpr int not_ready = 600;

/// Every variant of those functions takes at most six words, so one signature passes any of them through.
using DriverFunction = int (*)(void*, void*, void*, void*, void*, void*);

struct Hook {
    ledger::Cell<void*> real;
    ledger::Cell<DriverCall> call;
};

/// One for each variant that has been asked for: a function has versions, and forms for per-thread streams.
Hook hooks[48];

DriverCall driver_call_named(std::string_view name) {
    // A variant's name goes on with _v2 or _ptsz.
    const std::string_view base(name.data(), std::min(name.find('_'), name.size()));
    for (const auto& [known, call] : driver_calls) {
        if (base == known) return call;
    }
    return DriverCall::other;
}

/// Null unless the call is the program's own and comes from a thread that issues operations.
ledger::Driver* counts_of_thread() {
    Session* session = current_session.get();
    return session && this_thread.group.has_issued() && !this_thread.inside ? &session->ledger->driver
                                                                            : nullptr;
}

[[gnu::noinline]] int call_driver(void* a, void* b, void* c, void* d, void* e, void* f, const Hook& hook) {
    const DriverCall call = hook.call.get();
    // A graph launch blocks while the GPU's queue is full, so it is counted before the call.
    Session* session = current_session.get();
    const bool launches_graph = session && call == DriverCall::launch_graph;
    if (launches_graph) session->ledger->driver.graph_launches.add(1);
    ledger::Driver* counts = counts_of_thread();
    if (counts) counts->seen.set(true);
    std::optional<CallTimer> timer;
    if (launches_graph && session->ledger->timing.has_captured.get()) {
        const auto graph = static_cast<std::uint32_t>(ledger::scramble(reinterpret_cast<std::uintptr_t>(a)));
        timer.emplace(session->ledger->timing,
                      ledger::TimedCall{.peer = graph, .kind = ledger::CallKind::graph});
    } else if (session && counts && call == DriverCall::wait) {
        timer.emplace(session->ledger->timing, ledger::TimedCall{.kind = ledger::CallKind::wait});
    }
    const int result = reinterpret_cast<DriverFunction>(hook.real.get())(a, b, c, d, e, f);
    if (call == DriverCall::look_up && result == 0 && a && b) {
        void*& found = *static_cast<void**>(b);
        found = hooked_driver_function(static_cast<const char*>(a), found);
    } else if (call == DriverCall::begin_capture && result == 0) {
        open_captures.add_shared(1);
    } else if (call == DriverCall::end_capture && open_captures.get() > 0) {
        open_captures.add_shared(-1);
    } else if (counts) {
        if (call == DriverCall::poll && result == not_ready) counts->polls.add(1);
        if (call == DriverCall::wait) {
            counts->waits_ended.add(1);
            counts->tickets_awaited.set(counts->tickets.get());
        }
    }
    return result;
}

template <std::size_t number>
int through_hook(void* a, void* b, void* c, void* d, void* e, void* f) {
    return call_driver(a, b, c, d, e, f, hooks[number]);
}

constexpr auto entry_points = []<std::size_t... numbers>(std::index_sequence<numbers...>) {
    return std::array{through_hook<numbers>...};
}
(std::make_index_sequence<std::size(hooks)>());

}  // namespace

bool is_hooked_in_driver(const char* name) {
    return driver_call_named(name) != DriverCall::other && agent_pid() != 0;
}

void* hooked_driver_function(const char* name, void* real) {
    const DriverCall call = driver_call_named(name);
    if (!real || call == DriverCall::other) return real;
    for (std::size_t number = 0; number < std::size(hooks); ++number) {
        auto* entry_point = reinterpret_cast<void*>(entry_points[number]);
        if (real == entry_point) return real;
        hooks[number].real.replace(nullptr, real);
        if (hooks[number].real.get() != real) continue;
        hooks[number].call.set(call);
        return entry_point;
    }
    return real;
}

}  // namespace nccl_diag::probe
