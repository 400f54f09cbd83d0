#include "host/nic_counters.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "host/rdma_ports.h"
#include "util/descriptor.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

void note_counter(NicCounters& counters, const std::string& device, std::string_view name,
                  std::uint64_t value) {
    if (value != 0) counters[device + ' ' + std::string(name)] = value;
}

/// Pause frames are only among the driver's own statistics, which `ethtool -S` shows.
void read_driver_counters(NicCounters& counters, const std::string& interface) {
    const Descriptor handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const auto ask = [&](void* question) {
        ifreq request{};
        interface.copy(request.ifr_name, IFNAMSIZ - 1);
        request.ifr_data = static_cast<char*>(question);
        return ioctl(handle.get(), SIOCETHTOOL, &request) == 0;
    };
    ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
    if (!ask(&driver) || driver.n_stats == 0) return;
    // The kernel ignores the length that it is given, and the number of statistics may have grown since.
    const std::size_t capacity = std::size_t{driver.n_stats} * 2 + 1024;
    std::vector<std::uint64_t> name_space(capacity * ETH_GSTRING_LEN / 8), value_space(capacity);
    auto* names = new (name_space.data()) ethtool_gstrings;
    auto* values = new (value_space.data()) ethtool_stats;
    names->cmd = ETHTOOL_GSTRINGS;
    names->string_set = ETH_SS_STATS;
    names->len = values->n_stats = driver.n_stats;
    values->cmd = ETHTOOL_GSTATS;
    if (!ask(names) || !ask(values) || names->len != values->n_stats) return;
    for (std::size_t index = 0; index < names->len; ++index) {
        const char* start = reinterpret_cast<const char*>(names->data) + index * ETH_GSTRING_LEN;
        const std::string_view name(start, strnlen(start, ETH_GSTRING_LEN));
        if (has(name, "pause") || has(name, "discard"))
            note_counter(counters, interface, name, values->data[index]);
    }
}

void read_interface_counters(NicCounters& counters, const std::string& root) {
    constexpr std::pair<std::size_t, const char*> columns[] = {
        {3, "rx_errors"}, {4, "rx_dropped"}, {11, "tx_errors"}, {12, "tx_dropped"}};
    const std::string table = file_text(root + "/proc/net/dev");
    for (const std::string_view line : pieces_of(table, "\n")) {
        const auto words = pieces_of(line, " :");
        if (words.size() != 17 || !leading_number(words[1])) continue;
        const std::string interface(words[0]);
        for (const auto& [column, name] : columns)
            note_counter(counters, interface, name, leading_number(words[column]).value_or(0));
        if (root.empty()) read_driver_counters(counters, interface);
    }
}

void read_tcp_counters(NicCounters& counters, const std::string& root) {
    const std::string table = file_text(root + "/proc/net/snmp");
    const auto lines = pieces_of(table, "\n");
    for (std::size_t line = 0; line + 1 < lines.size(); ++line) {
        if (!lines[line].starts_with("Tcp:")) continue;
        const auto names = pieces_of(lines[line], " "), values = pieces_of(lines[line + 1], " ");
        const std::size_t column = std::ranges::find(names, "RetransSegs") - names.begin();
        if (column < values.size())
            note_counter(counters, "tcp", "retransmitted", leading_number(values[column]).value_or(0));
        return;
    }
}

}  // namespace

NicCounters read_nic_counters(const std::string& root) {
    NicCounters counters;
    read_interface_counters(counters, root);
    read_tcp_counters(counters, root);
    for (const VerbsPort& port : verbs_ports(root)) {
        for (const std::string_view file :
             {"/counters/symbol_error", "/counters/link_downed", "/counters/link_error_recovery",
              "/counters/port_rcv_errors", "/counters/port_xmit_discards", "/counters/port_xmit_wait",
              "/hw_counters/out_of_buffer", "/hw_counters/out_of_sequence", "/hw_counters/packet_seq_err",
              "/hw_counters/local_ack_timeout_err", "/hw_counters/roce_adp_retrans",
              "/hw_counters/np_cnp_sent", "/hw_counters/rp_cnp_handled"}) {
            const auto value = leading_number(file_text(port.folder + std::string(file)));
            note_counter(counters, port.name, file.substr(file.rfind('/') + 1), value.value_or(0));
        }
    }
    return counters;
}

NicCounters risen_counters(const NicCounters& before, const NicCounters& after) {
    NicCounters risen;
    for (const auto& [name, value] : after) {
        const auto found = before.find(name);
        const std::uint64_t base = found == before.end() || found->second > value ? 0 : found->second;
        if (value > base) risen[name] = value - base;
    }
    return risen;
}

}  // namespace nccl_diag
