#include "nccl/socket.h"

#include <netinet/tcp.h>
#include <poll.h>

#include <cerrno>
#include <cstring>

#include "nccl/log.h"
#include "nccl/release.h"

namespace standin {
namespace {

using nccl_diag::Descriptor;

Descriptor open_socket(const Address& address) {
    Descriptor descriptor(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!descriptor)
        fail(ncclSystemError, "misc/socket.cc:548", "Call to socket failed: %s", strerror(errno));
    // Left to itself the kernel grows this to 32 MiB, and a send that NCCL would hold up finishes alone.
    const int buffer = 1 << 20;
    setsockopt(descriptor.get(), SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer);
    return descriptor;
}

/// Returns 0 or the error.
int try_connect(const Socket& socket, NetworkWait wait) {
    if (connect(socket.fd(), &socket.peer().any, socket.peer().size()) == 0) return 0;
    if (errno != EINPROGRESS) return errno;
    for (pollfd writable{socket.fd(), POLLOUT}; poll(&writable, 1, 1) <= 0;) {
        wait.pause();
    }
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
    return error;
}

void back_off_as_2_18(const std::string& peer, int error, int attempt) {
    if (error != ECONNREFUSED && error != ETIMEDOUT) {
        fail(ncclSystemError, "misc/socket.cc:483", "socketStartConnect: Connect to %s failed : %s",
             peer.c_str(), strerror(error));
    }
    if (attempt >= (error == ETIMEDOUT ? 3 : 20000)) {
        fail(ncclRemoteError, "misc/socket.cc:467", "socketStartConnect: exceeded %s (%d)",
             error == ETIMEDOUT ? "timeouts" : "retries", attempt);
    }
    usleep(1000);
}

void back_off(const std::string& peer, int error, int attempt) {
    if (error != ECONNREFUSED && error != ETIMEDOUT && error != EHOSTUNREACH) {
        fail(ncclSystemError, "misc/socket.cc:590", "socketStartConnect: connect to %s failed : %s",
             peer.c_str(), strerror(error));
    }
    const long retries = integer_setting("NCCL_SOCKET_RETRY_CNT", 34);
    if (attempt > retries) {
        fail(ncclRemoteError, "misc/socket.cc:576",
             "socketPollConnect: connect to %s returned %s, exceeded error retry count after %d attempts",
             peer.c_str(), strerror(error), attempt);
    }
    const unsigned milliseconds = attempt * integer_setting("NCCL_SOCKET_RETRY_SLEEP_MSEC", 100);
    info(subsystem::net | subsystem::init,
         "socketPollConnect: connect to %s returned %s, retrying (%d/%ld) after sleep for %u msec",
         peer.c_str(), strerror(error), attempt, retries, milliseconds);
    usleep(milliseconds * 1000);
}

}  // namespace

void NetworkWait::pause() const {
    if (aborted == nullptr) {
        usleep(1000);
        return;
    }
    if (*aborted) throw Failure{ncclInternalError};
    spinner.pause();
}

Socket::Socket(Descriptor descriptor, const Address& peer) : descriptor_(std::move(descriptor)), peer_(peer) {
    const int on = 1;
    setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Socket Socket::connect(const Address& peer, const Greeting& greeting, NetworkWait wait) {
    for (int attempt = 1;; ++attempt) {
        Socket socket(open_socket(peer), peer);
        const int error = try_connect(socket, wait);
        if (error == 0) {
            socket.send(&greeting, sizeof greeting, wait);
            return socket;
        }
        (release_imitated.old ? back_off_as_2_18 : back_off)(peer.text(), error, attempt);
        wait.pause();
    }
}

size_t Socket::bytes_moved(ssize_t result, const char* call) const {
    if (result > 0) return result;
    const int error = result == 0 ? EPIPE : errno;
    if (error == EAGAIN || error == EINTR) return 0;
    if (error == EPIPE || error == ECONNRESET) {
        fail(ncclRemoteError, "misc/socket.cc:72", "socketProgress: Connection closed by remote peer %s",
             peer_.text().c_str());
    }
    fail(ncclRemoteError, "misc/socket.cc:49", "socketProgressOpt: Call to %s %s failed : %s", call,
         peer_.text().c_str(), strerror(error));
}

size_t Socket::send_some(std::span<iovec> parts) {
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return bytes_moved(sendmsg(fd(), &message, MSG_NOSIGNAL), "send to");
}

size_t Socket::receive_some(void* data, size_t size) {
    return bytes_moved(recv(fd(), data, size, 0), "recv from");
}

void Socket::send(const void* data, size_t size, NetworkWait wait) {
    for (size_t done = 0; done < size;) {
        iovec rest{const_cast<char*>(static_cast<const char*>(data)) + done, size - done};
        done += send_some({&rest, 1});
        if (done < size) wait.pause();
    }
}

void Socket::receive(void* data, size_t size, NetworkWait wait) {
    for (size_t done = 0; done < size;) {
        done += receive_some(static_cast<char*>(data) + done, size - done);
        if (done < size) wait.pause();
    }
}

Listener::Listener(const Address& address) : descriptor_(open_socket(address)), address_(address) {
    const int reuse = address.v4.sin_port != 0 ? 1 : 0;
    setsockopt(fd(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
    socklen_t size = address.size();
    if (bind(fd(), &address.any, size) != 0 || listen(fd(), SOMAXCONN) != 0) {
        fail(ncclSystemError, "misc/socket.cc:410", "Call to bind failed: %s", strerror(errno));
    }
    getsockname(fd(), &address_.any, &size);
}

std::optional<Socket> Listener::take(const Greeting& wanted) {
    const std::lock_guard lock(mutex_);
    while (true) {
        Address peer{};
        socklen_t size = sizeof peer;
        Descriptor accepted(accept4(fd(), &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!accepted) break;
        arrivals_.push_back({Socket(std::move(accepted), peer)});
    }
    for (auto arrival = arrivals_.begin(); arrival != arrivals_.end();) {
        auto& [socket, greeting, received] = *arrival;
        if (received < sizeof greeting) {
            const ssize_t more = recv(socket.fd(), reinterpret_cast<char*>(&greeting) + received,
                                      sizeof greeting - received, 0);
            if (more == 0 || (more < 0 && errno != EAGAIN && errno != EINTR)) {
                // A stray client, such as a port scan, does no harm.
                arrival = arrivals_.erase(arrival);
                continue;
            }
            if (more > 0) received += more;
        }
        if (received == sizeof greeting && greeting == wanted) {
            Socket taken = std::move(socket);
            arrivals_.erase(arrival);
            return taken;
        }
        ++arrival;
    }
    return std::nullopt;
}

}  // namespace standin
