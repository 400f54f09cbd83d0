#include "host/thread_wait.h"

#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <limits>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using WaitKind = ThreadWait::Kind;
using CallArguments = std::array<std::uint64_t, 6>;

constexpr Seconds no_timeout = std::numeric_limits<Seconds>::infinity();

ThreadWait poll_with_milliseconds(std::uint64_t argument) {
    const auto milliseconds = static_cast<std::int32_t>(argument);
    return {.kind = WaitKind::poll, .timeout = milliseconds < 0 ? no_timeout : milliseconds / 1000.0};
}

/// The timeout is in the thread's memory, and reading that could hold us in the kernel.
ThreadWait poll_with_pointer(std::uint64_t descriptors, std::uint64_t pointer) {
    if (descriptors == 0) return {.kind = WaitKind::timer};
    return {.kind = WaitKind::poll, .timeout = pointer == 0 ? std::optional(no_timeout) : std::nullopt};
}

ThreadWait wait_on(const std::string& target, std::optional<std::uint64_t> length) {
    if (const auto inode = socket_inode(target))
        return {.kind = WaitKind::socket, .socket_inode = *inode, .length = length};
    if (target.starts_with("pipe:")) return {.kind = WaitKind::pipe};
    const bool stored = target.starts_with('/') && !target.starts_with("/dev/");
    return {.kind = stored ? WaitKind::file : WaitKind::unknown};
}

ThreadWait wait_in_call(long call, const CallArguments& arguments, const std::string& descriptors) {
    const auto target = [&] { return link_target(descriptors + std::to_string(arguments[0])); };
    switch (call) {
        case SYS_nanosleep:
        case SYS_clock_nanosleep:
            return {.kind = WaitKind::timer};
        case SYS_rt_sigsuspend:
        case SYS_rt_sigtimedwait:
            return {.kind = WaitKind::signal};
        case SYS_futex:
            return {.kind = WaitKind::futex, .futex_value = static_cast<std::uint32_t>(arguments[2])};
        case SYS_wait4:
        case SYS_waitid:
            return {.kind = WaitKind::child};
        case SYS_epoll_pwait:
            return poll_with_milliseconds(arguments[3]);
        case SYS_ppoll:
            return poll_with_pointer(arguments[1], arguments[2]);
        case SYS_pselect6:
            return poll_with_pointer(arguments[0], arguments[4]);
        case SYS_read:
        case SYS_write:
        case SYS_pread64:
        case SYS_pwrite64:
        case SYS_recvfrom:
        case SYS_sendto:
            return wait_on(target(), arguments[2]);
        case SYS_readv:
        case SYS_writev:
        case SYS_recvmsg:
        case SYS_sendmsg:
        case SYS_sendfile:
        case SYS_splice:
            return wait_on(target(), std::nullopt);
        case SYS_openat:
        case SYS_newfstatat:
        case SYS_statx:
        case SYS_getdents64:
        case SYS_fsync:
        case SYS_fdatasync:
        case SYS_unlinkat:
        case SYS_copy_file_range:
        case SYS_madvise:
            return {.kind = WaitKind::file};
#if defined(__x86_64__)
        case SYS_pause:
            return {.kind = WaitKind::signal};
        case SYS_poll:
            return poll_with_milliseconds(arguments[2]);
        case SYS_epoll_wait:
            return poll_with_milliseconds(arguments[3]);
        case SYS_select:
            return poll_with_pointer(arguments[0], arguments[4]);
        case SYS_stat:
        case SYS_lstat:
        case SYS_unlink:
            return {.kind = WaitKind::file};
#endif
        default:
            return {};
    }
}

}  // namespace

std::optional<SystemCall> parse_system_call(std::string_view text) {
    const auto words = pieces_of(text, " ");
    SystemCall call;
    if (words.size() <= call.arguments.size() || !leading_number(words[0])) return std::nullopt;
    call.number = static_cast<long>(leading_number(words[0]).value_or(0));
    for (std::size_t index = 0; index < call.arguments.size(); ++index) {
        call.arguments.at(index) = leading_number(words[index + 1], 16).value_or(0);
    }
    return call;
}

std::optional<ThreadWait> wait_by_call(const ProcessTable& table, int pid, int tid) {
    // "running", or "NUMBER ARGUMENTS... SP PC", or "-1 SP PC" in a page fault.
    const auto text = read_file(table.thread_path(pid, tid, "syscall"));
    if (!text) return errno == EPERM || errno == EACCES ? std::nullopt : std::optional(ThreadWait{});
    if (text->starts_with("-1 ")) return ThreadWait{.kind = WaitKind::file};
    const std::optional<SystemCall> call = parse_system_call(*text);
    return call ? wait_in_call(call->number, call->arguments, table.path(pid, "fd/")) : ThreadWait{};
}

ThreadWait wait_by_channel(const ProcessTable& table, int pid, int tid) {
    // The functions' names differ between kernels, but keep these parts. The first match wins.
    constexpr auto parts = std::to_array<std::pair<std::string_view, WaitKind>>({
        {"nanosleep", WaitKind::timer},
        {"pause", WaitKind::signal},
        {"sigsuspend", WaitKind::signal},
        {"sigtimedwait", WaitKind::signal},
        {"futex", WaitKind::futex},
        {"do_wait", WaitKind::child},
        {"poll", WaitKind::poll},
        {"select", WaitKind::poll},
        {"pipe", WaitKind::pipe},
        {"unix_", WaitKind::socket},
        {"folio_", WaitKind::file},
        {"_page", WaitKind::file},
        {"rpc_wait", WaitKind::file},
        {"request_wait_answer", WaitKind::file},
    });
    const std::string name = file_text(table.thread_path(pid, tid, "wchan"));
    for (const auto& [part, kind] : parts) {
        if (has(name, part)) return {.kind = kind};
    }
    return {};
}

}  // namespace nccl_diag
