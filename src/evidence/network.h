#pragma once

#include <string>

namespace nccl_diag {

/// One address of an interface that is up. Addresses are in their usual text form, IPv4 never as mapped IPv6.
struct Interface {
    std::string name;
    std::string address;
    int prefix_length = 0;
    bool host_local = false;  ///< Loopback, or a bridge or dummy device with no way off the host.
    bool no_carrier = false;

    bool operator==(const Interface&) const = default;
};

enum class ConnectionState {
    listening,
    established,
    unanswered,      ///< Its SYN has been sent again.
    unacknowledged,  ///< Established, but data has been sent again and again. A full window is not this.
};

/// A TCP socket of a rank.
struct Connection {
    ConnectionState state = ConnectionState::established;
    std::string local_address;
    int local_port = 0;
    std::string peer_address;
    int peer_port = 0;

    bool operator==(const Connection&) const = default;
};

/// An agent's attempt to connect to another agent, made to find which end of a failing link is at fault.
struct ConnectTest {
    int task = 0;  ///< The one that was tried.
    std::string address;
    int port =
        0;  ///< 0 for a liveness probe, which asks only whether the node lives: a refusal counts as reached.
    bool reached = false;

    bool is_liveness_probe() const { return port == 0; }
    bool operator==(const ConnectTest&) const = default;
};

}  // namespace nccl_diag
