#include "fake_agent.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstring>
#include <system_error>

#include "util/clock.h"

using nccl_diag::Descriptor;

FakeAgent::FakeAgent() : listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) {
    // Given no name, the kernel picks a free abstract one.
    sockaddr_un name{AF_UNIX, {}};
    auto* generic = reinterpret_cast<sockaddr*>(&name);
    socklen_t length = sizeof name;
    if (bind(listener_.get(), generic, sizeof name.sun_family) != 0 || listen(listener_.get(), 64) != 0 ||
        getsockname(listener_.get(), generic, &length) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot listen for the probe");
    }
    address_ = std::to_string(getpid()) + ":" + (name.sun_path + 1);
}

std::optional<nccl_diag::LedgerReader> FakeAgent::take_ledger(double timeout) {
    const double deadline = nccl_diag::monotonic_seconds() + timeout;
    if (!nccl_diag::wait_until(listener_.get(), POLLIN, deadline)) return std::nullopt;
    const Descriptor link(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!nccl_diag::wait_until(link.get(), POLLIN, deadline + 10)) return std::nullopt;

    int ledger = -1;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof ledger)];
    char content = 0;
    iovec part{&content, 1};
    msghdr message{
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(link.get(), &message, MSG_CMSG_CLOEXEC) != 1) return std::nullopt;
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    if (!header) return std::nullopt;
    std::memcpy(&ledger, CMSG_DATA(header), sizeof ledger);
    return nccl_diag::LedgerReader::open(Descriptor(ledger));
}

pid_t FakeAgent::launch(const std::vector<std::string>& command,
                        const std::vector<std::string>& variables) const {
    std::vector<std::string> words = {"env", "LD_PRELOAD=" + probe_path(),
                                      "NCCL_PROFILER_PLUGIN=" + probe_path(), "NCCL_DIAG_AGENT=" + address_,
                                      "ASAN_OPTIONS=verify_asan_link_order=0"};
    words.insert(words.end(), variables.begin(), variables.end());
    words.insert(words.end(), command.begin(), command.end());
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) {
        arguments[i] = words[i].data();
    }
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
    if (child > 0) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(arguments[0], arguments.data());
    _exit(127);
}

std::string probe_path() {
    // Programs that use this are one folder below the top of the build tree.
    std::string program(4096, '\0');
    program.resize(std::max<ssize_t>(readlink("/proc/self/exe", program.data(), program.size()), 0));
    const std::size_t top = program.rfind('/', program.rfind('/') - 1);
    return program.substr(0, top) + "/lib/nccl-diag/libnccl-diag-probe.so";
}
