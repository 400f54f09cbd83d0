#pragma once

#include <sys/uio.h>

#include <atomic>
#include <compare>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <span>

#include "gpu/spinner.h"
#include "nccl/address.h"
#include "util/descriptor.h"

namespace standin {

/// How a thread waits for the network. Neither way has a deadline, as in NCCL.
struct NetworkWait {
    /// A rank spins until this is set. The root, which has none, sleeps.
    const std::atomic<bool>* aborted = nullptr;
    Spinner spinner;

    void pause() const;
};

/// The first bytes of a connection, which say what it is for.
struct Greeting {
    enum class Purpose : int32_t { check_in, root_reply, bootstrap_ring, child_address, ring_data, p2p_data };

    uint64_t magic = 0;
    Purpose purpose = {};
    int32_t from = 0;

    bool operator==(const Greeting&) const = default;
};

/// A connection that never blocks.
class Socket {
  public:
    Socket() = default;
    Socket(nccl_diag::Descriptor descriptor, const Address& peer);
    /// Retries, and logs that it does, as NCCL would.
    static Socket connect(const Address& peer, const Greeting& greeting, NetworkWait wait);

    explicit operator bool() const { return static_cast<bool>(descriptor_); }
    int fd() const { return descriptor_.get(); }
    const Address& peer() const { return peer_; }

    /// These return the bytes moved, perhaps none, and fail with NCCL's warning once the peer has gone.
    size_t send_some(std::span<iovec> parts);
    size_t receive_some(void* data, size_t size);

    void send(const void* data, size_t size, NetworkWait wait);
    void receive(void* data, size_t size, NetworkWait wait);

  private:
    size_t bytes_moved(ssize_t result, const char* call) const;

    nccl_diag::Descriptor descriptor_;
    Address peer_{};
};

/// Keeps each connection that arrives until someone asks for its greeting.
class Listener {
  public:
    explicit Listener(const Address& address);

    const Address& address() const { return address_; }
    int fd() const { return descriptor_.get(); }
    std::optional<Socket> take(const Greeting& wanted);

  private:
    struct Arrival {
        Socket socket;
        Greeting greeting;
        size_t received = 0;
    };

    nccl_diag::Descriptor descriptor_;
    Address address_;
    std::mutex mutex_;
    std::list<Arrival> arrivals_;
};

}  // namespace standin
