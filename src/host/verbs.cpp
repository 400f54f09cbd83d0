#include "host/verbs.h"

#include <fmt/core.h>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {

std::vector<VerbsPort> verbs_ports(const std::string& root) {
    std::vector<VerbsPort> ports;
    for (const std::string& device : folder_entries(root + "/sys/class/infiniband")) {
        const std::string folder = fmt::format("{}/sys/class/infiniband/{}/ports/", root, device);
        for (const std::string& number : folder_entries(folder)) {
            const std::string state = read_file(folder + number + "/state").value_or("");  // "4: ACTIVE"
            const auto words = pieces_of(state, " \n");
            ports.push_back({.name = fmt::format("{}:{}", device, number),
                             .state = std::string(words.empty() ? "" : words.back()),
                             .folder = folder + number});
        }
    }
    return ports;
}

std::string verbs_adapter_of(const std::string& file, const std::string& root) {
    if (!file.starts_with("/dev/infiniband/uverbs")) return {};
    const std::string name = read_file(fmt::format("{}/sys/class/infiniband_verbs/{}/ibdev", root,
                                                   file.substr(file.rfind('/') + 1)))
                                 .value_or("");
    return name.substr(0, name.find('\n'));
}

std::string adapter_pci_address(const std::string& adapter, const std::string& root) {
    const std::string target = link_target(fmt::format("{}/sys/class/infiniband/{}/device", root, adapter));
    return target.substr(target.rfind('/') + 1);
}

std::uint64_t traffic_bytes(const VerbsPort& port) {
    std::uint64_t words = 0;
    for (const char* counter : {"/counters/port_xmit_data", "/counters/port_rcv_data"}) {
        words += leading_number(read_file(port.folder + counter).value_or("")).value_or(0);
    }
    return words * 4;
}

}  // namespace nccl_diag
