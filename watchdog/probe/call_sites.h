#pragma once

#include "ledger/program.h"
#include "probe/interpreter.h"

namespace nccl_diag::probe {

/// Gives each distinct place from which the program calls NCCL a number, and describes it once in the ledger.
/// It never waits: a thread that would have to gets 0. Starts as zeros.
class CallSites {
  public:
    void attach(ledger::Program& program);
    const Interpreter& python() const { return python_; }

    /// The site of the call that this thread is making: its Python frames, or else `caller`, a return
    /// address.
    ledger::SiteId current(const void* caller);

    /// The frames through which an exception that this thread is handling has passed.
    ledger::SiteId of_exception(std::uintptr_t exception);

  private:
    static constexpr std::size_t table_size = 2 * ledger::site_capacity;
    static constexpr std::size_t thread_count = 4;

    /// The site of a thread that waits in PyTorch's backward(), and the positions of the frames that show it.
    struct Backward {
        static constexpr std::size_t max_frames = 8;
        iovec places[max_frames];
        std::uintptr_t positions[max_frames];
        std::size_t count;
        bool stays_mapped;
        ledger::SiteId site;

        bool is_unchanged() const;
    };

    ledger::SiteId find(std::uint64_t key) const;
    template <typename Describe>
    ledger::SiteId find_or_add(std::uint64_t key, Describe describe);
    bool verify_layout(std::uintptr_t thread);
    void note_python_thread(std::uintptr_t thread);
    ledger::SiteId site_in_backward();
    ledger::SiteId find_backward();
    Backward look_for_backward(std::uintptr_t thread);

    ledger::Program* program_;
    Interpreter python_;
    ledger::Cell<bool> layout_verified_;
    ledger::Cell<bool> layout_wrong_;

    ledger::Cell<bool> adding_;
    std::uint32_t text_used_;
    ledger::Cell<std::uint64_t> table_[table_size];  ///< The upper 48 bits of a key, and then its site.
    /// By site: Python did not start the thread, so it may be one of autograd's.
    ledger::Cell<bool> on_library_thread_[ledger::site_capacity];

    ledger::Cell<std::uintptr_t> python_threads_[thread_count];  ///< The latest that have called NCCL.
    ledger::Cell<std::uintptr_t> main_thread_;
    ledger::Cell<ledger::SiteId> backward_site_;

    ledger::Cell<bool> reading_backward_;  ///< Guards the rest.
    Backward backwards_[4];
    std::size_t backwards_found_;
    std::uint64_t backward_read_at_ns_;
    std::uint64_t backward_pause_ns_;
};

}  // namespace nccl_diag::probe
