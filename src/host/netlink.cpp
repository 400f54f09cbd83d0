#include "host/netlink.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>

#include <array>
#include <cstring>
#include <memory>

namespace nccl_diag {

void dump_netlink(int bus, std::uint16_t type, const void* request, std::size_t size,
                  std::function<void(const nlmsghdr&)> take) {
    // The kernel makes each part of a dump as the last is read, so this never has to wait.
    const std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket(
        mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close);
    if (!socket) return;
    alignas(nlmsghdr) std::array<char, 32768> buffer;
    nlmsghdr* header = mnl_nlmsg_put_header(buffer.data());
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    std::memcpy(mnl_nlmsg_put_extra_header(header, size), request, size);
    if (mnl_socket_sendto(socket.get(), header, header->nlmsg_len) < 0) return;

    const mnl_cb_t hand_over = [](const nlmsghdr* message, void* taker) {
        (*static_cast<decltype(take)*>(taker))(*message);
        return MNL_CB_OK;
    };
    ssize_t received = 0;
    do {
        received = mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size());
    } while (received > 0 && mnl_cb_run(buffer.data(), received, 0, 0, hand_over, &take) == MNL_CB_OK);
}

const nlattr* find_attribute(const void* start, std::size_t size, std::uint16_t type) {
    const char* end = static_cast<const char*>(start) + size;
    for (const auto* attribute = static_cast<const nlattr*>(start);
         mnl_attr_ok(attribute, static_cast<int>(end - reinterpret_cast<const char*>(attribute)));
         attribute = mnl_attr_next(attribute)) {
        if (mnl_attr_get_type(attribute) == type) return attribute;
    }
    return nullptr;
}

const nlattr* find_attribute(const nlmsghdr& message, std::size_t offset, std::uint16_t type) {
    return find_attribute(mnl_nlmsg_get_payload_offset(&message, offset),
                          mnl_nlmsg_get_payload_len(&message) - MNL_ALIGN(offset), type);
}

std::string address_text(int family, const void* address) {
    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(static_cast<const in6_addr*>(address))) {
        return address_text(AF_INET, static_cast<const char*>(address) + 12);
    }
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(family, address, text.data(), text.size());
    return text.data();
}

}  // namespace nccl_diag
