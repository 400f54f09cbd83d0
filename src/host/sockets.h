#pragma once

#include <cstdint>
#include <map>

#include "evidence/network.h"

namespace nccl_diag {

struct TcpTraffic {
    std::uint64_t sent = 0;  ///< Bytes that were acknowledged.
    std::uint64_t received = 0;
    std::uint64_t segments_sent = 0;  ///< Only those with data.
    std::uint64_t segments_received = 0;
    double busy = 0;  ///< The seconds for which it had data to send, and the peer had room for them.
};

struct TcpSocket {
    Connection connection;
    TcpTraffic traffic;
};

/// By inode, as socket_inode() gives it.
using TcpSockets = std::map<std::uint64_t, TcpSocket>;

/// The sockets of this network namespace that listen, are established or have had to repeat their SYN.
TcpSockets tcp_sockets();

}  // namespace nccl_diag
