#include "agent/handover.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace nccl_diag {
namespace {

constexpr std::size_t max_clients = 128;

/// False if the message has yet to come.
bool receive_ledger(int socket, Handover& handover) {
    std::array<char, 64> content;
    // The control buffer is padded, so a second descriptor would fit.
    std::array<int, 2> descriptors{-1, -1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> control;
    iovec part{content.data(), content.size()};
    msghdr message{
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    if (recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return errno != EAGAIN;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        std::memcpy(descriptors.data(), CMSG_DATA(rights),
                    std::min(sizeof descriptors, rights->cmsg_len - CMSG_LEN(0)));
    }
    handover.ledger.reset(descriptors[0]);
    const Descriptor unwanted(descriptors[1]);
    return true;
}

}  // namespace

HandoverSocket::HandoverSocket(Descriptor listener) : listener_(std::move(listener)) {
    fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
}

void HandoverSocket::watch(PollSet& polled) const {
    polled.add(listener_.get());
    for (const Client& client : clients_) {
        polled.add(client.socket.get());
    }
}

void HandoverSocket::accept_clients() {
    for (std::size_t count = 0; listener_ && count < max_clients; ++count) {
        Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!socket) {
            // It is no listening socket, and polling it would spin.
            if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) listener_.reset();
            return;
        }
        ucred peer{};
        socklen_t size = sizeof peer;
        if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) continue;
        if (peer.uid != geteuid() || peer.pid <= 0) continue;
        if (clients_.size() == max_clients) clients_.pop_front();
        clients_.push_back({peer.pid, std::move(socket)});
    }
}

std::vector<Handover> HandoverSocket::take() {
    accept_clients();
    std::vector<Handover> handovers;
    for (Client& client : clients_) {
        Handover handover{.pid = client.pid};
        if (receive_ledger(client.socket.get(), handover)) client.socket.reset();
        if (handover.ledger) handovers.push_back(std::move(handover));
    }
    std::erase_if(clients_, [](const Client& client) { return !client.socket; });
    return handovers;
}

}  // namespace nccl_diag
