#include "nccl/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <cstring>
#include <optional>
#include <sstream>
#include <vector>

#include "nccl/log.h"
#include "nccl/release.h"

namespace standin {
namespace {

struct Candidate : Interface {
    Address netmask;
};

Address copy_address(const sockaddr* from) {
    Address address{};
    memcpy(&address, from, from->sa_family == AF_INET ? sizeof address.v4 : sizeof address.v6);
    return address;
}

bool usable(const ifaddrs& entry) {
    if (entry.ifa_addr == nullptr || (entry.ifa_flags & IFF_RUNNING) == 0) return false;
    const int family = entry.ifa_addr->sa_family;
    const char* wanted = setting("NCCL_SOCKET_FAMILY");
    if (wanted != nullptr && strcmp(wanted, family == AF_INET ? "AF_INET6" : "AF_INET") == 0) return false;
    if (family != AF_INET6) return family == AF_INET;
    const Address address = copy_address(entry.ifa_addr);
    return !IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
}

std::vector<Candidate> candidates() {
    std::vector<Candidate> found;
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) return found;
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        if (!usable(*entry)) continue;
        found.push_back({{entry->ifa_name, copy_address(entry->ifa_addr)}, copy_address(entry->ifa_netmask)});
    }
    freeifaddrs(list);
    return found;
}

bool selects(std::string filter, const std::string& name) {
    const bool exclude = filter.starts_with('^');
    if (exclude) filter.erase(0, 1);
    const bool exact = filter.starts_with('=');
    if (exact) filter.erase(0, 1);
    std::istringstream list(filter);
    for (std::string entry; std::getline(list, entry, ',');) {
        entry = entry.substr(0, entry.find(':'));
        if (!entry.empty() && (exact ? name == entry : name.starts_with(entry))) return !exclude;
    }
    return filter.empty() != exclude;
}

std::optional<Interface> first_selected(const std::string& filter) {
    for (const Candidate& candidate : candidates()) {
        if (selects(filter, candidate.name)) return candidate;
    }
    return std::nullopt;
}

bool on_subnet(const Candidate& own, const Address& remote) {
    if (own.address.any.sa_family != remote.any.sa_family) return false;
    if (remote.any.sa_family == AF_INET) {
        return ((own.address.v4.sin_addr.s_addr ^ remote.v4.sin_addr.s_addr) &
                own.netmask.v4.sin_addr.s_addr) == 0;
    }
    for (size_t i = 0; i < sizeof(in6_addr); ++i) {
        const int difference = own.address.v6.sin6_addr.s6_addr[i] ^ remote.v6.sin6_addr.s6_addr[i];
        if ((difference & own.netmask.v6.sin6_addr.s6_addr[i]) != 0) return false;
    }
    return true;
}

Interface choose() {
    if (const char* root = setting("NCCL_COMM_ID")) {
        for (const Candidate& candidate : candidates()) {
            if (on_subnet(candidate, parse_address(root))) return candidate;
        }
        fail(ncclSystemError, "bootstrap.cc:108", "NET/Socket : No usable listening interface found");
    }
    std::vector<std::string> filters = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
    if (const char* filter = setting("NCCL_SOCKET_IFNAME"); filter != nullptr && strlen(filter) > 1) {
        info(subsystem::env, "NCCL_SOCKET_IFNAME set by environment to %s", filter);
        filters = {filter};
    }
    for (const std::string& filter : filters) {
        if (const auto found = first_selected(filter)) return *found;
    }
    fail(ncclInvalidUsage, "bootstrap.cc:114", "Bootstrap : no socket interface found");
}

}  // namespace

std::string Address::text() const {
    char host[NI_MAXHOST] = {}, port[NI_MAXSERV] = {};
    getnameinfo(&any, size(), host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    return std::string(host) + "<" + port + ">";
}

Address parse_address(const std::string& text) {
    const size_t colon = text.rfind(':');
    std::string host = text.substr(0, colon);
    if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
    addrinfo* found = nullptr;
    if (colon == std::string::npos || getaddrinfo(host.c_str(), &text[colon + 1], nullptr, &found) != 0) {
        fail(
            ncclInvalidArgument, "bootstrap.cc:102",
            "Invalid NCCL_COMM_ID, please use format: <ipv4>:<port> or [<ipv6>]:<port> or <hostname>:<port>");
    }
    const Address address = copy_address(found->ai_addr);
    freeaddrinfo(found);
    return address;
}

const Interface& chosen_interface() {
    static const Interface* const chosen = [] {
        auto* found = new Interface(choose());
        const std::string text = found->name + ":" + found->address.text();
        if (release_imitated.old) {
            info(subsystem::init, "Bootstrap : Using %s", text.c_str());
        } else {
            info(subsystem::bootstrap, "Bootstrap: Using %s", text.c_str());
        }
        return found;
    }();
    return *chosen;
}

}  // namespace standin
