#include "collector/liveness_probe.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "util/clock.h"

namespace nccl_diag {
namespace {

/// These come out of the descriptors that the server keeps in reserve.
constexpr std::size_t max_probed_nodes = 8;
constexpr Seconds attempt_period = 0.5;
constexpr Seconds answer_lifetime = 5;

bool was_answered(const Descriptor& attempt) {
    int error = 0;
    socklen_t size = sizeof error;
    return attempt && wait_until(attempt.get(), POLLOUT, 0) &&
           getsockopt(attempt.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
           (error == 0 || error == ECONNREFUSED);
}

}  // namespace

bool LivenessProbe::answers(int connection) {
    // We connect to the peer's own source port, on which nothing listens. Its offset is alike in IPv4 and
    // IPv6.
    sockaddr_in6 peer{};
    socklen_t size = sizeof peer;
    if (getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
    sockaddr_in6 host = peer;
    host.sin6_port = 0;
    const std::string name(reinterpret_cast<const char*>(&host), sizeof host);
    if (nodes_.size() == max_probed_nodes && !nodes_.contains(name)) return false;

    Node& node = nodes_[name];
    const Seconds now = monotonic_seconds();
    if (was_answered(node.attempt)) {
        node.answered_at = now;
        node.attempt.reset();
    }
    if (now - node.attempted_at >= attempt_period) {
        node.attempted_at = now;
        node.attempt.reset(socket(peer.sin6_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (connect(node.attempt.get(), reinterpret_cast<sockaddr*>(&peer), size) != 0 &&
            errno != EINPROGRESS)
            node.attempt.reset();
    }
    return node.answered_at && now - *node.answered_at < answer_lifetime;
}

void LivenessProbe::expire() {
    std::erase_if(nodes_, [](const auto& node) {
        return monotonic_seconds() - node.second.attempted_at > 2 * answer_lifetime;
    });
}

}  // namespace nccl_diag
