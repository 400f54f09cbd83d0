#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nccl_diag {

// Registers by their DWARF numbers.
#if defined(__x86_64__)
inline constexpr unsigned register_count = 17;
inline constexpr unsigned stack_pointer = 7;
inline constexpr unsigned frame_pointer = 6;
inline constexpr std::array<unsigned, 6> preserved_registers{3, 6, 12, 13, 14, 15};
#elif defined(__aarch64__)
inline constexpr unsigned register_count = 32;
inline constexpr unsigned stack_pointer = 31;
inline constexpr unsigned frame_pointer = 29;
inline constexpr std::array<unsigned, 10> preserved_registers{19, 20, 21, 22, 23, 24, 25, 26, 27, 28};
#else
#error "Stacks can be taken on x86-64 and AArch64 only"
#endif

using Registers = std::array<std::optional<std::uint64_t>, register_count>;

/// What is needed to unwind a thread that has since moved on.
struct ThreadSnapshot {
    std::uint64_t pc = 0;
    Registers registers;  ///< Only the stack pointer, unless the thread was stopped.
    std::uint64_t stack_start = 0;
    std::string stack;
    bool stoppable = false;  ///< It sleeps in a call that the kernel restarts transparently after a stop.
};

/// Up to `size` bytes of another process's memory.
std::string read_memory(int pid, std::uint64_t address, std::size_t size);

/// Copies the registers and stacks of one process's threads.
class ThreadCopier {
  public:
    explicit ThreadCopier(int pid);

    /// Without disturbing the thread. Nothing if it is running, or woke meanwhile.
    std::optional<ThreadSnapshot> copy_sleeping(int tid);

    /// Stops the thread for the moment of the copy. The caller must have seen that this is harmless.
    std::optional<ThreadSnapshot> copy_stopped(int tid, double deadline);

    /// The kernel has refused us access.
    bool forbidden() const { return forbidden_; }

  private:
    void copy_stack(ThreadSnapshot& snapshot, std::uint64_t top) const;
    std::optional<ThreadSnapshot> stop_and_copy(int tid, double deadline);

    int pid_;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> mappings_;
    bool forbidden_ = false;
};

}  // namespace nccl_diag
