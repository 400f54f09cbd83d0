#include "host/blocked_calls.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <algorithm>
#include <cstring>

#include "host/thread_snapshot.h"
#include "host/thread_wait.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using BlockedKind = BlockedCall::Kind;

constexpr std::uint64_t max_descriptors = 1024;

}  // namespace

std::string BlockedCallReader::target_of(std::uint64_t descriptor) const {
    return link_target(table_.path(pid_, "fd/" + std::to_string(static_cast<int>(descriptor))));
}

BlockedCall BlockedCallReader::on_path(std::uint64_t address) const {
    constexpr std::size_t max_path_length = 1024;
    const std::string bytes = read_memory(pid_, address, max_path_length);
    return {.kind = BlockedKind::file, .file = bytes.substr(0, bytes.find('\0'))};
}

BlockedCall BlockedCallReader::on_descriptor(std::uint64_t descriptor) {
    if (descriptor == STDIN_FILENO) return {BlockedKind::standard_input};
    const std::string target = target_of(descriptor);
    if (target.starts_with("pipe:")) return {BlockedKind::pipe};
    if (target.starts_with('/') && !target.starts_with("/dev/"))
        return {.kind = BlockedKind::file, .file = target};
    const std::optional<std::uint64_t> inode = socket_inode(target);
    if (inode && !sockets_) sockets_ = tcp_sockets();
    if (!inode || !sockets_->contains(*inode)) return {};
    const Connection& socket = sockets_->at(*inode).connection;
    const bool is_served = std::ranges::any_of(*sockets_, [&](const auto& entry) {
        const Connection& other = entry.second.connection;
        return other.state == ConnectionState::listening && other.local_port == socket.local_port;
    });
    if (is_served) return {.kind = BlockedKind::requests, .port = socket.local_port};
    return {.kind = BlockedKind::connection, .peer = socket.peer_address, .port = socket.peer_port};
}

BlockedCall BlockedCallReader::on_any_of(const std::vector<std::uint64_t>& descriptors) {
    for (const std::uint64_t descriptor : descriptors) {
        BlockedCall call = on_descriptor(descriptor);
        if (call.kind == BlockedKind::requests || (descriptors.size() == 1 && call.kind != BlockedKind::none))
            return call;
    }
    return {descriptors.empty() ? BlockedKind::sleep : BlockedKind::descriptors};
}

BlockedCall BlockedCallReader::on_lock(std::uint64_t descriptor) const {
    BlockedCall call{.kind = BlockedKind::file_lock, .file = target_of(descriptor)};
    // A lock that is held reads "1: FLOCK ADVISORY WRITE PID FILE 0 EOF", and those who wait for it follow.
    const std::string locks = file_text("/proc/locks");
    int holder = 0;
    for (const std::string_view line : pieces_of(locks, "\n")) {
        const auto words = pieces_of(line, " ");
        if (words.size() < 6) continue;
        if (words[1] != "->") holder = std::max(leading_int(words[4]).value_or(0), 0);
        if (words[1] == "->" && leading_int(words[5]) == pid_) call.holder = holder;
    }
    return call;
}

std::vector<std::uint64_t> BlockedCallReader::polled(std::uint64_t address, std::uint64_t count) const {
    const std::string bytes = read_memory(pid_, address, std::min(count, max_descriptors) * sizeof(pollfd));
    std::vector<std::uint64_t> descriptors;
    for (std::size_t at = 0; at + sizeof(pollfd) <= bytes.size(); at += sizeof(pollfd)) {
        pollfd entry{};
        std::memcpy(&entry, &bytes[at], sizeof entry);
        if (entry.fd >= 0) descriptors.push_back(entry.fd);
    }
    return descriptors;
}

std::vector<std::uint64_t> BlockedCallReader::selected(std::uint64_t address, std::uint64_t count) const {
    const std::string bits = read_memory(pid_, address, (std::min(count, max_descriptors) + 7) / 8);
    std::vector<std::uint64_t> descriptors;
    for (std::size_t bit = 0; bit < 8 * bits.size(); ++bit) {
        if ((bits[bit / 8] >> bit % 8 & 1) != 0) descriptors.push_back(bit);
    }
    return descriptors;
}

std::vector<std::uint64_t> BlockedCallReader::in_epoll(std::uint64_t descriptor) const {
    const std::string text = file_text(table_.path(pid_, "fdinfo/" + std::to_string(descriptor)));
    std::vector<std::uint64_t> descriptors;
    for (const std::string_view line : pieces_of(text, "\n")) {
        if (line.starts_with("tfd:") && descriptors.size() < max_descriptors)
            descriptors.push_back(leading_number(trimmed(line.substr(4))).value_or(0));
    }
    return descriptors;
}

BlockedCall BlockedCallReader::read(int tid) {
    const std::optional<SystemCall> call =
        parse_system_call(file_text(table_.thread_path(pid_, tid, "syscall")));
    if (!call) return {};
    const auto& arguments = call->arguments;
    switch (call->number) {
        case SYS_accept:
        case SYS_accept4:
            return {BlockedKind::requests};
        case SYS_flock:
            return on_lock(arguments[0]);
        case SYS_fcntl:
            return arguments[1] == F_SETLKW || arguments[1] == F_OFD_SETLKW ? on_lock(arguments[0])
                                                                            : BlockedCall{};
        case SYS_nanosleep:
        case SYS_clock_nanosleep:
            return {BlockedKind::sleep};
        case SYS_futex:
            return {BlockedKind::futex};
        case SYS_wait4:
        case SYS_waitid:
            return {BlockedKind::child};
        case SYS_openat:
        case SYS_newfstatat:
        case SYS_statx:
        case SYS_mkdirat:
        case SYS_unlinkat:
        case SYS_renameat2:
        case SYS_faccessat: {
            // With an empty path, the call is about the descriptor itself.
            BlockedCall on_file = on_path(arguments[1]);
            return on_file.file.empty() ? on_descriptor(arguments[0]) : on_file;
        }
        case SYS_read:
        case SYS_write:
        case SYS_readv:
        case SYS_writev:
        case SYS_pread64:
        case SYS_pwrite64:
        case SYS_recvfrom:
        case SYS_recvmsg:
        case SYS_sendto:
        case SYS_sendmsg:
        case SYS_connect:
        case SYS_getdents64:
        case SYS_fstat:
        case SYS_fsync:
        case SYS_fdatasync:
            return on_descriptor(arguments[0]);
#if defined(__x86_64__)
        case SYS_open:
        case SYS_stat:
        case SYS_lstat:
        case SYS_access:
        case SYS_mkdir:
        case SYS_rename:
        case SYS_unlink:
            return on_path(arguments[0]);
        case SYS_poll:
            return on_any_of(polled(arguments[0], arguments[1]));
        case SYS_select:
            return on_any_of(selected(arguments[1], arguments[0]));
        case SYS_epoll_wait:
#endif
        case SYS_epoll_pwait:
            return on_any_of(in_epoll(arguments[0]));
        case SYS_ppoll:
            return on_any_of(polled(arguments[0], arguments[1]));
        case SYS_pselect6:
            return on_any_of(selected(arguments[1], arguments[0]));
        default:
            return {};
    }
}

}  // namespace nccl_diag
