#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "host/processes.h"

namespace nccl_diag {

struct SystemCall {
    long number = 0;
    std::array<std::uint64_t, 6> arguments{};
};

/// Takes apart a thread's file `syscall`. Nothing if the thread is in none.
std::optional<SystemCall> parse_system_call(std::string_view text);

/// What a thread sleeps on in the kernel.
struct ThreadWait {
    enum class Kind {
        unknown,  ///< Also while it runs.
        timer,
        signal,
        futex,  ///< A lock, a queue, a future or a join.
        child,
        poll,  ///< On any of several descriptors.
        pipe,
        socket,
        file,  ///< Storage: its data, its metadata, or a page of a mapped file.
    };

    Kind kind = Kind::unknown;
    std::uint64_t socket_inode = 0;       ///< 0 if it is not known.
    std::optional<std::uint64_t> length;  ///< The bytes that a socket call asks for.
    std::optional<Seconds> timeout;  ///< Of a poll; infinite if it has none, and absent if it is not known.
    std::uint32_t futex_value = 0;   ///< In pthread_join, the id of the thread that is joined.

    bool operator==(const ThreadWait&) const = default;
};

/// From the thread's system call and its arguments. Nothing if the kernel refuses, as Yama may; it logs each
/// refusal, so do not ask again.
std::optional<ThreadWait> wait_by_call(const ProcessTable& table, int pid, int tid);

/// From the name of the kernel function in which the thread sleeps, which needs no right to trace it.
ThreadWait wait_by_channel(const ProcessTable& table, int pid, int tid);

}  // namespace nccl_diag
