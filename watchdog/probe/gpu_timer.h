#pragma once

#include "ledger/timing.h"

namespace nccl_diag::probe {

/// Times operations on the GPU with a CUDA event before and after each, while the agent asks for that. It
/// launches no kernel and never waits: an operation that it cannot time at once goes untimed. Starts as
/// zeros.
class GpuTimer {
  public:
    /// Publishes the times of earlier operations that have finished. If it returns true, end() must follow.
    bool begin(ledger::Timing& timing, void* stream, std::uint64_t call);
    /// `launched` says that the operation is on the stream now.
    void end(void* stream, bool launched);

  private:
    static constexpr std::size_t max_pending = 1024;

    struct Driver {
        int (*current_context)(void**);
        int (*context_id)(void*, unsigned long long*);
        int (*exchange_capture_mode)(int*);
        int (*is_capturing)(void*, int*);
        int (*create)(void**, unsigned);
        int (*record)(void*, void*);
        int (*elapsed)(float*, void*, void*);
    };
    struct Pending {
        void* before;
        void* after;
        std::uint64_t call;
    };

    bool find_driver();
    bool start(ledger::Timing& timing, void* stream, std::uint64_t call);
    bool record(void*& event, void* stream) const;
    void publish_finished(ledger::Timing& timing);

    ledger::Cell<bool> busy_;  ///< Guards the rest, from begin() to end().
    bool has_looked_;
    bool has_driver_;
    Driver driver_;
    std::uint64_t request_;
    unsigned long long context_;  ///< The events belong to it.
    void* origin_;
    std::uint64_t begun_;
    std::uint64_t published_;
    Pending pending_[max_pending];
};

}  // namespace nccl_diag::probe
