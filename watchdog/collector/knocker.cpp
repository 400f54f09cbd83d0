#include "collector/knocker.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "util/clock.h"

namespace nccl_diag {
namespace {

/// These come out of the descriptors that the server keeps in reserve.
constexpr std::size_t max_doors = 8;
constexpr Seconds knock_period = 0.5;
constexpr Seconds answer_lasts = 5;

bool was_answered(const Descriptor& knock) {
    int error = 0;
    socklen_t size = sizeof error;
    return knock && wait_until(knock.get(), POLLOUT, 0) &&
           getsockopt(knock.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
           (error == 0 || error == ECONNREFUSED);
}

}  // namespace

bool Knocker::answers(int connection) {
    // Both families have the port in the same place. Nothing listens on the one that the peer calls from.
    sockaddr_in6 peer{};
    socklen_t size = sizeof peer;
    if (getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
    sockaddr_in6 node = peer;
    node.sin6_port = 0;
    const std::string name(reinterpret_cast<const char*>(&node), sizeof node);
    if (doors_.size() == max_doors && !doors_.contains(name)) return false;

    Door& door = doors_[name];
    const Seconds now = monotonic_seconds();
    if (was_answered(door.knock)) {
        door.answered_at = now;
        door.knock.reset();
    }
    if (now - door.knocked_at >= knock_period) {
        door.knocked_at = now;
        door.knock.reset(socket(peer.sin6_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (connect(door.knock.get(), reinterpret_cast<sockaddr*>(&peer), size) != 0 && errno != EINPROGRESS)
            door.knock.reset();
    }
    return door.answered_at && now - *door.answered_at < answer_lasts;
}

void Knocker::tidy() {
    std::erase_if(doors_, [](const auto& door) {
        return monotonic_seconds() - door.second.knocked_at > 2 * answer_lasts;
    });
}

}  // namespace nccl_diag
