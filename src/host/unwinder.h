#pragma once

#include <memory>
#include <vector>

#include "host/symbols.h"
#include "host/thread_snapshot.h"

namespace nccl_diag {

/// One function's activation on a stack.
struct Call {
    std::uint64_t address = 0;  ///< Within the instruction that it is executing.
    Registers registers;        ///< Those that could be recovered.
    std::vector<Frame> frames;  ///< The function, then those inlined into it.
};

/// A thread at one instant.
struct StackSample {
    ThreadSnapshot snapshot;
    std::vector<Call> calls;  ///< Outermost first.
    bool whole = false;       ///< It certainly reaches the thread's entry point, and holds nothing stale.
};

/// Unwinds copies of one process's stacks with libdw. It never touches a thread.
class Unwinder {
  public:
    /// Separate debugging files can be large, compressed or on a slow file system, and unwinding needs none.
    enum class DebugFiles { ignored, sought };

    Unwinder(int pid, DebugFiles debug_files);
    Unwinder(const Unwinder&) = delete;
    Unwinder& operator=(const Unwinder&) = delete;

    /// Each call gets only its module and offset, which need no file to be read.
    StackSample unwind(ThreadSnapshot snapshot);

    Symbols& symbols() { return symbols_; }

  private:
    friend struct UnwinderCallbacks;

    std::vector<Call> walk(const ThreadSnapshot& snapshot);
    bool is_entry_point(std::uint64_t address) const;
    bool follows_call(std::uint64_t address) const;
    std::optional<std::uint64_t> size_of_locals(std::uint64_t address);
    void find_frame_pointer(StackSample& sample);

    int pid_;
    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
    Symbols symbols_;
    const ThreadSnapshot* walked_ = nullptr;
};

struct Movement {
    bool moved = false;
    const StackSample* typical = nullptr;  ///< The one to show: in its wait, or at work if it moved.
};

/// Whether a thread was within the same call of the same known wait, or the same polling loop, at all of
/// `samples`, which is not empty.
Movement judge_movement(const std::vector<StackSample>& samples);

}  // namespace nccl_diag
