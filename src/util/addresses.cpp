#include "util/addresses.h"

#include <netdb.h>
#include <netinet/in.h>

#include <cstring>
#include <stdexcept>

namespace nccl_diag {
namespace {

/// Returns getaddrinfo's error.
int append_addresses(const std::string& host, const std::string& port, int flags, std::string& bytes) {
    const addrinfo wanted{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found)) return error;
    for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
        bytes.append(reinterpret_cast<const char*>(one->ai_addr), one->ai_addrlen);
        bytes.append(sizeof(SocketAddress) - one->ai_addrlen, '\0');
    }
    freeaddrinfo(found);
    return 0;
}

}  // namespace

socklen_t address_size(const SocketAddress& address) {
    return address.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::string look_up(const std::string& host, const std::string& port) {
    std::string bytes;
    if (const int error = append_addresses(host, port, 0, bytes))
        throw std::runtime_error(gai_strerror(error));
    return bytes;
}

std::vector<SocketAddress> unpack_addresses(std::string_view bytes) {
    std::vector<SocketAddress> addresses;
    for (; bytes.size() >= sizeof(SocketAddress); bytes.remove_prefix(sizeof(SocketAddress))) {
        std::memcpy(&addresses.emplace_back(), bytes.data(), sizeof(SocketAddress));
    }
    return addresses;
}

std::vector<SocketAddress> numeric_addresses(const std::string& host, const std::string& port) {
    std::string bytes;
    append_addresses(host, port, AI_NUMERICHOST, bytes);
    return unpack_addresses(bytes);
}

}  // namespace nccl_diag
