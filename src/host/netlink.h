#pragma once

#include <linux/netlink.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace nccl_diag {

/// Asks the kernel for a table and hands over each row. Stops quietly at an error.
void dump_netlink(int bus, std::uint16_t type, const void* request, std::size_t size,
                  std::function<void(const nlmsghdr&)> take);

/// The attribute of that type among those in `size` bytes at `start`, or null.
const nlattr* find_attribute(const void* start, std::size_t size, std::uint16_t type);

/// The same among a message's attributes, which follow a fixed part of `offset` bytes.
const nlattr* find_attribute(const nlmsghdr& message, std::size_t offset, std::uint16_t type);

/// An in_addr or in6_addr as text; an IPv4 address that is mapped into IPv6 comes out as IPv4.
std::string address_text(int family, const void* address);

}  // namespace nccl_diag
