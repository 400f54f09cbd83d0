#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

using SocketAddress = sockaddr_storage;

socklen_t address_size(const SocketAddress& address);

/// All of a host's TCP addresses, as bytes that another process can hand over. It waits for the name service,
/// so it belongs in a process with a timeout. Throws std::runtime_error.
std::string look_up(const std::string& host, const std::string& port);
std::vector<SocketAddress> unpack_addresses(std::string_view bytes);

/// Never waits. Empty if `host` is a name.
std::vector<SocketAddress> numeric_addresses(const std::string& host, const std::string& port);

}  // namespace nccl_diag
