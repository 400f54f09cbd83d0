#include "host/rdma_ports.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::string_view amazon_vendor = "0x1d0f";
/// A GID table has hundreds of entries, which the kernel fills from the start, so reading stops at a gap.
constexpr int max_gid_gap = 16;

std::string attribute(const VerbsPort& port, const std::string& name) {
    return first_line_of(file_text(port.folder + "/" + name));
}

std::vector<Gid> gids_in_sysfs(const VerbsPort& port) {
    std::vector<Gid> gids;
    for (int index = 0, last = 0; index - last < max_gid_gap; ++index) {
        const std::string address = attribute(port, "gids/" + std::to_string(index));
        if (address.find_first_not_of("0:") == std::string::npos) continue;
        const bool second =
            attribute(port, "gid_attrs/types/" + std::to_string(index)).starts_with("RoCE v2");
        gids.push_back({index, second ? 2 : 1, address.starts_with("fe80")});
        last = index;
    }
    return gids;
}

RdmaPort port_in_sysfs(const VerbsPort& listed) {
    const auto colon = listed.name.rfind(':');
    RdmaPort port{.device = listed.name.substr(0, colon),
                  .number = leading_int(listed.name.substr(colon + 1)).value_or(1),
                  .active = listed.active(),
                  .gigabits = listed.gigabits.value_or(0)};
    if (listed.link.starts_with("InfiniBand")) port.link = LinkLayer::infiniband;
    if (listed.link.starts_with("Ethernet")) port.link = LinkLayer::ethernet;
    if (port.active && port.link == LinkLayer::ethernet) port.gids = gids_in_sysfs(listed);
    return port;
}

/// Loaded at run time, so that programs start where it is not installed.
class VerbsLibrary {
  public:
    explicit VerbsLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {}

    void describe(std::vector<RdmaPort>& ports) const {
        for (RdmaPort& port : ports)
            port.usable = false;
        if (list_ == nullptr || name_ == nullptr || open_ == nullptr || close_ == nullptr ||
            query_port_ == nullptr)
            return;
        int count = 0;
        ibv_device** devices = list_(&count);
        for (int index = 0; devices != nullptr && index < count; ++index) {
            ibv_context* context = open_(devices[index]);
            if (context == nullptr) continue;
            for (RdmaPort& port : ports) {
                if (port.device == name_(devices[index])) describe_port(context, port);
            }
            close_(context);
        }
    }

  private:
    template <typename Function>
    Function* find(const char* symbol) const {
        return handle_ == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle_, symbol));
    }

    void describe_port(ibv_context* context, RdmaPort& port) const {
        ibv_port_attr state{};
        port.usable = query_port_(context, port.number, &state) == 0;
        if (!port.usable) return;
        port.active = state.state == IBV_PORT_ACTIVE;
        port.link = state.link_layer == IBV_LINK_LAYER_ETHERNET     ? LinkLayer::ethernet
                    : state.link_layer == IBV_LINK_LAYER_INFINIBAND ? LinkLayer::infiniband
                                                                    : LinkLayer::other;
        if (port.link != LinkLayer::ethernet || query_gid_ == nullptr) return;
        port.gids.clear();
        for (int index = 0; index < state.gid_tbl_len; ++index) {
            ibv_gid_entry entry{};
            if (query_gid_(context, port.number, index, &entry, 0, sizeof entry) != 0) continue;
            port.gids.push_back({index, entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1,
                                 entry.gid.raw[0] == 0xfe && entry.gid.raw[1] == 0x80});
        }
    }

    using QueryPort = int(ibv_context*, std::uint8_t, ibv_port_attr*);

    void* handle_;
    decltype(&ibv_get_device_list) list_ = find<decltype(ibv_get_device_list)>("ibv_get_device_list");
    decltype(&ibv_get_device_name) name_ = find<decltype(ibv_get_device_name)>("ibv_get_device_name");
    decltype(&ibv_open_device) open_ = find<decltype(ibv_open_device)>("ibv_open_device");
    decltype(&ibv_close_device) close_ = find<decltype(ibv_close_device)>("ibv_close_device");
    QueryPort* query_port_ = find<QueryPort>("ibv_query_port");
    decltype(&_ibv_query_gid_ex) query_gid_ = find<decltype(_ibv_query_gid_ex)>("_ibv_query_gid_ex");
};

}  // namespace

std::vector<VerbsPort> verbs_ports(const std::string& root, PortDetail detail) {
    std::vector<VerbsPort> ports;
    for (const std::string& device : folder_entries(root + "/sys/class/infiniband")) {
        const std::string folder = fmt::format("{}/sys/class/infiniband/{}/ports/", root, device);
        for (const std::string& number : folder_entries(folder)) {
            VerbsPort& port = ports.emplace_back(
                VerbsPort{.name = fmt::format("{}:{}", device, number), .folder = folder + number});
            const Strings words = split(attribute(port, "state"), " ");  // "4: ACTIVE"
            if (!words.empty()) port.state = words.back();
            if (detail == PortDetail::state) continue;
            port.link = attribute(port, "link_layer");
            port.gigabits = leading_int(trimmed(attribute(port, "rate")));
            port.board = attribute(port, "../../board_id");
            port.firmware = attribute(port, "../../fw_ver");
        }
    }
    return ports;
}

std::vector<RdmaPort> read_rdma_ports(const std::string& root, const std::string& verbs_library) {
    std::vector<RdmaPort> ports;
    for (const VerbsPort& listed : verbs_ports(root, PortDetail::full)) {
        if (!attribute(listed, "../../device/vendor").starts_with(amazon_vendor))
            ports.push_back(port_in_sysfs(listed));
    }
    if (!ports.empty() && !verbs_library.empty()) VerbsLibrary(verbs_library).describe(ports);
    return ports;
}

std::uint64_t traffic_bytes(const VerbsPort& port) {
    constexpr std::uint64_t bytes_per_count = 4;
    return bytes_per_count * (leading_number(attribute(port, "counters/port_xmit_data")).value_or(0) +
                              leading_number(attribute(port, "counters/port_rcv_data")).value_or(0));
}

std::string verbs_adapter_of(const std::string& file, const std::string& root) {
    if (!file.starts_with("/dev/infiniband/uverbs")) return {};
    return first_line_of(
        file_text(root + "/sys/class/infiniband_verbs" + file.substr(file.rfind('/')) + "/ibdev"));
}

std::string adapter_pci_address(const std::string& adapter, const std::string& root) {
    const std::string target = link_target(fmt::format("{}/sys/class/infiniband/{}/device", root, adapter));
    return target.substr(target.rfind('/') + 1);
}

}  // namespace nccl_diag
