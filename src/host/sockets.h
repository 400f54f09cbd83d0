#pragma once

#include <cstdint>
#include <map>

#include "evidence/network.h"

namespace nccl_diag {

struct TcpSocket {
    Connection connection;
    std::uint64_t bytes = 0;  ///< Received, and sent and acknowledged.
};

/// By inode, as in ProcessTable::socket_inodes().
using TcpSockets = std::map<std::uint64_t, TcpSocket>;

/// The sockets of this network namespace that listen, are established or have had to repeat their SYN.
TcpSockets tcp_sockets();

}  // namespace nccl_diag
