#include "probe/agent_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "probe/libc.h"

namespace nccl_diag::probe {
namespace {

struct AgentAddress {
    int pid;
    sockaddr_un socket;
    socklen_t length;
};

/// The address is read once, since the program may clear its environment later.
const AgentAddress* agent_address() {
    static AgentAddress address;
    if (address.length != 0) return &address;
    // A shell has a getenv of its own, which works only once it has started.
    const char* text = find_variable(environ, "NCCL_DIAG_AGENT");
    if (!text) return nullptr;
    const int pid = parse_digits(text);
    text += std::strspn(text, "0123456789");
    // The colon's place is taken by the zero byte that marks an abstract name.
    const std::size_t length = std::strlen(text);
    if (pid == 0 || *text != ':' || length > sizeof address.socket.sun_path) return nullptr;
    address.pid = pid;
    address.socket.sun_family = AF_UNIX;
    std::memcpy(address.socket.sun_path + 1, text + 1, length - 1);
    address.length = offsetof(sockaddr_un, sun_path) + length;
    return &address;
}

class ScopedFd {
  public:
    explicit ScopedFd(long fd) : fd_(static_cast<int>(fd)) {}
    ScopedFd(const ScopedFd&) = delete;
    ScopedFd& operator=(const ScopedFd&) = delete;
    ~ScopedFd() {
        if (fd_ >= 0) close(fd_);
    }
    int get() const { return fd_; }

  private:
    int fd_;
};

bool connect_to_own_user(int link, const AgentAddress& agent) {
    if (connect(link, reinterpret_cast<const sockaddr*>(&agent.socket), agent.length) != 0) return false;
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    // The socket bears the uid of whoever listened on it, which in slurmstepd may still be root.
    return peer.uid == geteuid() || peer.uid == 0;
}

ledger::Ledger* map_new_ledger(int file) {
    // Growing a file past this limit raises SIGXFSZ.
    rlimit file_size{};
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < sizeof(ledger::Ledger))
        return nullptr;
    if (ftruncate(file, sizeof(ledger::Ledger)) != 0) return nullptr;
    if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) return nullptr;
    void* memory = mmap(nullptr, sizeof(ledger::Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, sizeof(ledger::Ledger), MADV_DONTDUMP);
    madvise(memory, sizeof(ledger::Ledger), MADV_NOHUGEPAGE);
    auto* fresh = static_cast<ledger::Ledger*>(memory);
    fresh->magic = ledger::magic;
    fresh->version = ledger::format_version;
    return fresh;
}

bool send_descriptor(int link, int file) {
    constexpr std::size_t size = sizeof file;
    alignas(cmsghdr) char control[CMSG_SPACE(size)] = {};
    char content = 'L';
    iovec part{&content, 1};
    msghdr message{
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_SPACE(size)};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(header), &file, size);
    return sendmsg(link, &message, MSG_NOSIGNAL) == 1;
}

}  // namespace

int agent_pid() {
    const AgentAddress* agent = agent_address();
    return agent ? agent->pid : 0;
}

ledger::Ledger* share_ledger() {
    const AgentAddress* agent = agent_address();
    if (!agent) return nullptr;
    const ScopedFd link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!connect_to_own_user(link.get(), *agent)) return nullptr;
    // The C library has this call only from 2.27.
    const ScopedFd file(syscall(SYS_memfd_create, "nccl-diag-ledger", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    ledger::Ledger* fresh = map_new_ledger(file.get());
    if (!fresh || send_descriptor(link.get(), file.get())) return fresh;
    munmap(fresh, sizeof *fresh);
    return nullptr;
}

}  // namespace nccl_diag::probe
