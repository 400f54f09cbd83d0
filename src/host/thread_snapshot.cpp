#include "host/thread_snapshot.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <thread>

#include "host/processes.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// Frames beyond this are read from the live stack, where the outermost ones seldom change.
constexpr std::uint64_t max_stack_bytes = 256 << 10;
constexpr std::uint64_t red_zone = 128;

/// Any call that is not listed may fail with EINTR, or return short, when its thread is stopped.
bool resumes_after_stop(long call) {
    constexpr auto calls = std::to_array<long>({
        SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_ppoll, SYS_pselect6, SYS_wait4, SYS_waitid,
            SYS_flock, SYS_rt_sigsuspend, SYS_restart_syscall,
#if defined(__x86_64__)
            SYS_poll, SYS_select, SYS_pause,
#endif
    });
    return std::ranges::find(calls, call) != calls.end();
}

#if defined(__x86_64__)
void take_registers(ThreadSnapshot& snapshot, const user_regs_struct& from) {
    snapshot.pc = from.rip;
    snapshot.registers = {from.rax, from.rdx, from.rcx, from.rbx, from.rsi, from.rdi,
                          from.rbp, from.rsp, from.r8,  from.r9,  from.r10, from.r11,
                          from.r12, from.r13, from.r14, from.r15, from.rip};
}

/// A running thread may have entered a call just as we interrupted it. These have done nothing when they fail
/// with EINTR, so the kernel can run them again; it still gives EINTR if a handler of the program's runs.
void restart_interrupted_call(int tid, const user_regs_struct& registers) {
    constexpr auto calls = std::to_array<unsigned long long>(
        {SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,
         SYS_semtimedop, SYS_read,        SYS_readv,        SYS_recvfrom,        SYS_recvmsg,
         SYS_recvmmsg,   SYS_write,       SYS_writev,       SYS_sendto,          SYS_sendmsg,
         SYS_sendmmsg,   SYS_accept,      SYS_accept4,      SYS_connect,         SYS_io_getevents});
    constexpr long restart_unless_handled = -514;  // The kernel's ERESTARTNOHAND.
    if (static_cast<long>(registers.rax) != -EINTR) return;
    if (std::ranges::find(calls, registers.orig_rax) == calls.end()) return;
    ptrace(PTRACE_POKEUSER, tid, offsetof(user_regs_struct, rax), restart_unless_handled);
}
#else
void take_registers(ThreadSnapshot& snapshot, const user_regs_struct& from) {
    snapshot.pc = from.pc;
    std::ranges::copy(from.regs, snapshot.registers.begin());
    snapshot.registers[stack_pointer] = from.sp;
}

/// Here the call's result has overwritten its first argument, so it cannot be run again.
void restart_interrupted_call(int /*tid*/, const user_regs_struct& /*registers*/) {}
#endif

/// The stop's code: a signal, with PTRACE_EVENT_STOP above it unless that signal is being delivered.
std::optional<int> await_stop(int tid, double deadline) {
    for (useconds_t pause = 20; monotonic_seconds() < deadline; pause = std::min(pause * 2, 1000U)) {
        siginfo_t stop{};
        // Left unconsumed, a signal is still delivered if we are killed before we can hand it back.
        if (waitid(P_PID, tid, &stop, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0) break;
        if (stop.si_pid != 0)
            return stop.si_code == CLD_TRAPPED ? std::optional(stop.si_status) : std::nullopt;
        usleep(pause);
    }
    return std::nullopt;
}

}  // namespace

std::string read_memory(int pid, std::uint64_t address, std::size_t size) {
    std::string bytes(size, '\0');
    const iovec here{bytes.data(), size};
    const iovec there{reinterpret_cast<void*>(address), size};
    bytes.resize(std::max<ssize_t>(0, process_vm_readv(pid, &here, 1, &there, 1, 0)));
    return bytes;
}

ThreadCopier::ThreadCopier(int pid) : pid_(pid) {
    const std::string maps = file_text(ProcessTable().path(pid, "maps"));
    for (const std::string_view line : pieces_of(maps, "\n")) {
        mappings_.emplace_back(leading_number(line, 16).value_or(0),
                               leading_number(line.substr(line.find('-') + 1), 16).value_or(0));
    }
}

void ThreadCopier::copy_stack(ThreadSnapshot& snapshot, std::uint64_t top) const {
    // Reading past the stack's own mapping could fault in, or migrate, the job's data.
    for (const auto& [start, end] : mappings_) {
        if (top < start || top >= end) continue;
        snapshot.stack_start = std::max(start, top - red_zone);
        snapshot.stack =
            read_memory(pid_, snapshot.stack_start, std::min(end - snapshot.stack_start, max_stack_bytes));
    }
}

std::optional<ThreadSnapshot> ThreadCopier::copy_sleeping(int tid) {
    // "running", or "NUMBER [ARGUMENTS...] SP PC".
    const std::string path = ProcessTable().thread_path(pid_, tid, "syscall");
    const auto call = read_file(path);
    if (!call) {
        forbidden_ |= errno == EPERM || errno == EACCES;
        return std::nullopt;
    }
    const auto words = pieces_of(*call, " ");
    if (words.size() < 3) return std::nullopt;
    const auto number = leading_number(words[0]);
    const std::uint64_t top = leading_number(words[words.size() - 2], 16).value_or(0);
    ThreadSnapshot snapshot{.pc = leading_number(words.back(), 16).value_or(0),
                            .stoppable = number && resumes_after_stop(static_cast<long>(*number))};
    snapshot.registers[stack_pointer] = top;
    copy_stack(snapshot, top);
    if (read_file(path) != call) return std::nullopt;
    return snapshot;
}

std::optional<ThreadSnapshot> ThreadCopier::copy_stopped(int tid, double deadline) {
    // A thread that does not stop in time cannot be detached, but is let go when the thread tracing it ends.
    std::optional<ThreadSnapshot> snapshot;
    if (monotonic_seconds() < deadline) std::thread([&] { snapshot = stop_and_copy(tid, deadline); }).join();
    return snapshot;
}

std::optional<ThreadSnapshot> ThreadCopier::stop_and_copy(int tid, double deadline) {
    // Seizing sends no signal, so nothing is left stopped however we end.
    if (ptrace(PTRACE_SEIZE, tid, 0L, 0L) != 0) {
        forbidden_ |=
            errno == EPERM && ProcessTable().thread_stat(pid_, tid).value_or(ProcessStat{}).state == 'R';
        return std::nullopt;
    }
    ptrace(PTRACE_INTERRUPT, tid, 0L, 0L);
    const auto stop = await_stop(tid, deadline);
    if (!stop) return std::nullopt;

    std::optional<ThreadSnapshot> snapshot;
    const bool delivering = (*stop >> 8) == 0;
    user_regs_struct registers{};
    iovec place{&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, tid, long{NT_PRSTATUS}, &place) == 0) {
        const bool job_control = !delivering && (*stop & 0xff) != SIGTRAP;
        if (!job_control) restart_interrupted_call(tid, registers);
        take_registers(snapshot.emplace(), registers);
        copy_stack(*snapshot, snapshot->registers[stack_pointer].value_or(0));
    }
    ptrace(PTRACE_DETACH, tid, 0L, delivering ? long{*stop} : 0L);
    return snapshot;
}

}  // namespace nccl_diag
