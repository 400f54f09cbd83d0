#pragma once

#include <netinet/in.h>

#include <string>

namespace standin {

union Address {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;

    socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
    /// As NCCL logs it: 10.0.0.1<4711>.
    std::string text() const;
};

/// Reads NCCL_COMM_ID's `host:port` or `[ipv6]:port`.
Address parse_address(const std::string& text);

struct Interface {
    std::string name;
    Address address;
};

/// The interface that NCCL would choose. It is found and logged at the first call.
const Interface& chosen_interface();

}  // namespace standin
