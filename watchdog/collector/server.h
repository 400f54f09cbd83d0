#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "protocol/messages.h"

namespace nccl_diag {

enum class PeerId : std::uint64_t { none };

/// The descriptors that callers cannot take, since the report, the hook and Slurm's commands need some.
inline constexpr unsigned reserved_descriptors = 48;

/// The collector's connections. Only peers that hold the step's key are ever heard of outside.
class Server {
  public:
    struct Handlers {
        std::function<void(PeerId, Message)> received;
        std::function<void(PeerId)> closed;
    };

    /// Takes over both descriptors. `launcher_fd` reaches its end when the step is over.
    Server(int listen_fd, int launcher_fd, std::string key, Handlers handlers);
    ~Server();

    /// Returns early when the launcher goes.
    void serve_for(Seconds duration);
    bool launcher_gone() const;

    void send(PeerId peer, const Message& message);
    void disconnect(PeerId peer);

    /// Whether the peer's kernel has left what we sent unacknowledged, despite retries, for `duration`,
    /// and ignores a new connection too.
    bool is_unresponsive(PeerId peer, Seconds duration);

    /// Whether a caller has found no room.
    bool was_full() const;
    /// Whether one has gone unheard for any reason, such as another version or key. It may have been an
    /// agent.
    bool has_missed_clients() const;

  private:
    class Loop;
    std::unique_ptr<Loop> loop_;
};

}  // namespace nccl_diag
