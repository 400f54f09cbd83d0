#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "protocol/messages.h"

namespace nccl_diag {

/// The peer has another version or the wrong key, or broke a limit. The connection is of no further use.
struct ProtocolError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// A key for one `purpose`, in hexadecimal, which does not give `secret` away.
std::string derived_key(std::string_view secret, std::string_view purpose);

/// One end of a connection, without the socket: bytes in, messages out, and the reverse.
///
/// Each end first sends a greeting with a fresh nonce. Every frame then carries a keyed BLAKE2b hash over
/// both nonces, the direction and a counter, so that none can be forged, replayed or reflected.
class Channel {
  public:
    enum class End { client, collector };

    /// The nonce begins with `mark`, by which the peer can tell one holder of the key from another.
    Channel(End end, std::string key, std::uint32_t mark = 0);

    /// Queues a message, also before the peer's greeting has come.
    void send(const Message& message);

    /// Bytes to write to the socket. Each call hands over what has been queued since the last.
    std::string take_output();

    /// Takes bytes read from the socket.
    void receive(std::string_view bytes);

    /// The next whole message, if any. Call until there is none. Throws ProtocolError.
    std::optional<Message> next();

    /// The peer has proved that it holds the key.
    bool authenticated() const { return received_ > 0; }
    /// The peer has sent our greeting, whatever its version and key.
    bool was_greeted() const { return greeted_; }
    /// Only once authenticated().
    std::uint32_t peer_mark() const;

  private:
    bool read_greeting();
    void seal(std::string_view payload);
    std::string tag(End sender, std::uint64_t counter, std::string_view payload) const;

    End end_;
    std::string key_;
    std::string own_nonce_;
    std::string peer_nonce_;
    std::vector<std::string> waiting_;
    std::string output_;
    std::string input_;
    std::size_t consumed_ = 0;
    std::uint64_t sent_ = 0;
    std::uint64_t received_ = 0;
    bool greeted_ = false;
};

}  // namespace nccl_diag
