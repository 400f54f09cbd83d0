#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "protocol/messages.h"

namespace nccl_diag {

enum class PeerId : std::uint64_t { none };

/// The descriptors that clients cannot take, since the report, the hook and Slurm's commands need some.
inline constexpr unsigned reserved_descriptors = 48;

/// The collector's connections. The handlers are called only for peers that hold the step's key.
class Server {
  public:
    struct Handlers {
        std::function<void(PeerId, Message)> received;
        std::function<void(PeerId)> closed;
    };

    /// Takes over both descriptors. `launcher_fd` reaches its end when the step is over. The implementation
    /// is hidden because Boost.Asio is slow to compile.
    static std::unique_ptr<Server> open(int listen_fd, int launcher_fd, std::string key, Handlers handlers);
    virtual ~Server() = default;

    /// Returns early when the launcher goes.
    virtual void serve_for(Seconds duration) = 0;
    virtual void send(PeerId peer, const Message& message) = 0;
    virtual void disconnect(PeerId peer) = 0;
    /// Whether the peer's kernel has left what we sent unacknowledged, despite retries, for `duration`,
    /// and ignores a new connection too.
    virtual bool is_unresponsive(PeerId peer, Seconds duration) = 0;

    bool launcher_gone() const { return launcher_gone_; }
    /// Whether a client could not be accepted for lack of descriptors.
    bool was_full() const { return was_full_; }
    /// Whether a client, which may have been an agent, was refused for that or for its version or key.
    bool has_missed_clients() const { return was_full_ || missed_clients_; }

  protected:
    bool launcher_gone_ = false;
    bool was_full_ = false;
    bool missed_clients_ = false;
};

}  // namespace nccl_diag
