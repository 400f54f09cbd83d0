#pragma once

#include "ledger/timing.h"

namespace nccl_diag::probe {

/// Puts a call in the ledger as it begins, and adds its duration when it returns.
class CallTimer {
  public:
    [[gnu::always_inline]] CallTimer(ledger::Timing& timing, const ledger::TimedCall& call)
        : timing_(timing), call_(call), number_(timing.calls_so_far.get()), began_(ledger::ticks()) {
        // A program that waits for its GPU in a tight loop must not push its operations out of the ring.
        constexpr std::uint32_t max_waits_apart = 4;
        const std::uint32_t waits = call.kind == ledger::CallKind::wait ? timing.waits_in_a_row.get() + 1 : 0;
        if (waits > max_waits_apart) [[unlikely]] {
            call_ = timing.calls[--number_ % ledger::timed_call_count].get();
            return;
        }
        call_.at = began_;
        timing.waits_in_a_row.set(waits);
        timing.calls[number_ % ledger::timed_call_count].set(call_);
        timing.calls_so_far.set(number_ + 1);
    }

    CallTimer(const CallTimer&) = delete;
    CallTimer& operator=(const CallTimer&) = delete;

    [[gnu::always_inline]] ~CallTimer() {
        call_.ticks += static_cast<float>(static_cast<std::int64_t>(ledger::ticks() - began_));
        // Other threads may have gone round the ring during a long call.
        if (timing_.calls_so_far.get() - number_ < ledger::timed_call_count) [[likely]]
            timing_.calls[number_ % ledger::timed_call_count].set(call_);
    }

    std::uint64_t number() const { return number_; }
    bool is_gpu_time_wanted() const { return began_ < timing_.time_gpu_until.get(); }

  private:
    ledger::Timing& timing_;
    ledger::TimedCall call_;
    std::uint64_t number_;
    std::uint64_t began_;
};

}  // namespace nccl_diag::probe
