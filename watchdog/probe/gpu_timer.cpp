#include "probe/gpu_timer.h"

#include <algorithm>

#include "probe/libc.h"
#include "probe/loaded.h"

namespace nccl_diag::probe {
namespace {

constexpr int relaxed_capture_mode = 2;
constexpr int event_not_ready = 600;

template <typename Function>
bool find_driver_function(Function*& function, const char* name) {
    const Definitions definitions = definitions_of(name, Among::all);
    function = reinterpret_cast<Function*>(definitions.count != 0 ? definitions.found[0].address : nullptr);
    return function != nullptr;
}

}  // namespace

/// A driver before CUDA 12 has no ids for contexts. Without those, an event could outlive its context.
bool GpuTimer::find_driver() {
    return find_driver_function(driver_.current_context, "cuCtxGetCurrent") &&
           find_driver_function(driver_.context_id, "cuCtxGetId") &&
           find_driver_function(driver_.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode") &&
           find_driver_function(driver_.is_capturing, "cuStreamIsCapturing") &&
           find_driver_function(driver_.create, "cuEventCreate") &&
           find_driver_function(driver_.record, "cuEventRecord") &&
           find_driver_function(driver_.elapsed, "cuEventElapsedTime");
}

bool GpuTimer::begin(ledger::Timing& timing, void* stream, std::uint64_t call) {
    if (!busy_.replace(false, true)) return false;
    const KeepErrno keep;
    if (!has_looked_) has_driver_ = find_driver();
    has_looked_ = true;
    // In any other mode, asking about an event would spoil a graph that another thread has begun to capture.
    int mode = relaxed_capture_mode;
    bool started = false;
    if (has_driver_ && driver_.exchange_capture_mode(&mode) == 0) {
        started = start(timing, stream, call);
        driver_.exchange_capture_mode(&mode);
    }
    if (!started) busy_.set(false);
    return started;
}

bool GpuTimer::start(ledger::Timing& timing, void* stream, std::uint64_t call) {
    void* context = nullptr;
    unsigned long long id = 0;
    int capturing = 0;
    if (driver_.current_context(&context) != 0 || !context || driver_.context_id(context, &id) != 0 ||
        driver_.is_capturing(stream, &capturing) != 0 || capturing != 0)
        return false;
    if (const std::uint64_t request = timing.time_gpu_until.get(); request != request_) {
        if (id != context_) {
            std::ranges::fill(pending_, Pending{});
            origin_ = nullptr;
            context_ = id;
        }
        if (!record(origin_, stream)) return false;
        published_ = begun_;
        request_ = request;
    }
    if (id != context_) return false;
    publish_finished(timing);
    if (begun_ - published_ == max_pending) return false;
    // Starting again at the front keeps the number of events down to the most that were ever pending.
    if (begun_ == published_) begun_ = published_ = 0;
    Pending& next = pending_[begun_ % max_pending];
    next.call = call;
    return record(next.before, stream);
}

void GpuTimer::end(void* stream, bool launched) {
    const KeepErrno keep;
    if (launched && record(pending_[begun_ % max_pending].after, stream)) ++begun_;
    busy_.set(false);
}

bool GpuTimer::record(void*& event, void* stream) const {
    return (event || driver_.create(&event, 0) == 0) && driver_.record(event, stream) == 0;
}

void GpuTimer::publish_finished(ledger::Timing& timing) {
    for (; published_ != begun_; ++published_) {
        const Pending& oldest = pending_[published_ % max_pending];
        float began_ms = 0;
        float took_ms = 0;
        int result = driver_.elapsed(&took_ms, oldest.before, oldest.after);
        if (result == 0) result = driver_.elapsed(&began_ms, origin_, oldest.before);
        if (result == event_not_ready) return;
        if (result != 0) continue;
        timing.gpu_times[timing.gpu_times_so_far.get() % ledger::gpu_time_count].set(
            {oldest.call, began_ms / 1e3, took_ms / 1e3});
        timing.gpu_times_so_far.add(1);
    }
}

}  // namespace nccl_diag::probe
