#include <fmt/core.h>

#include "logs/formats/reading.h"
#include "util/strings.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_dumped_devices = 1024;

struct DumpedDevice {
    std::string address;
    std::uint64_t line = 0;
    std::map<std::string_view, long> figures;  ///< Of each, more is better.
};

std::string_view attribute(std::string_view tag, std::string_view name) {
    return until(after(tag, fmt::format(" {}=\"", name)), "\"").substr(0, 64);
}

long figure_in(std::string_view tag, std::string_view name) {
    return leading_int(attribute(tag, name)).value_or(0);
}

/// Records each figure's values. If the devices should be `alike`, adds an event for each that falls short.
void compare_devices(ParseState& parsed, const std::vector<DumpedDevice>& devices, bool alike) {
    std::map<std::string_view, std::map<long, std::size_t>> counts_by_figure;
    for (const DumpedDevice& device : devices) {
        for (const auto& [name, value] : device.figures) {
            ++counts_by_figure[name][value];
        }
    }
    for (const auto& [name, counts] : counts_by_figure) {
        std::string& summary = parsed.topologies[parsed.file()][std::string(name)];
        for (const auto& [value, count] : counts) {
            summary += fmt::format("{}{}", summary.empty() ? "" : ", ", value);
            if (counts.size() > 1) summary += fmt::format(" ({} of them)", count);
        }
        const auto& [best, having_it] = *counts.rbegin();
        for (const DumpedDevice& device : devices) {
            const long own = device.figures.at(name);
            if (!alike || own == best || 2 * having_it <= devices.size()) continue;
            parsed.add_event({{.kind = FaultKind::odd_hardware,
                               .quote = {.line = device.line,
                                         .text = fmt::format("{}: {} on {}, {} on the others", name, own,
                                                             device.address, best)},
                               .device = device.address}});
        }
    }
}

}  // namespace

/// NCCL's own reader takes no more of XML than tags with quoted attributes, so its dumps hold no more.
void read_topology(ParseState& parsed, std::string_view xml) {
    std::vector<DumpedDevice> gpus;
    std::vector<DumpedDevice> adapters;
    std::string_view pci;
    std::string_view architecture;
    std::size_t sockets = 0;
    std::uint64_t line = 1;
    for (std::size_t open = 0; (open = xml.find('<')) != std::string_view::npos;
         xml.remove_prefix(open + 1)) {
        line += std::count(xml.begin(), xml.begin() + open, '\n');
        const std::string_view tag = until(xml.substr(open + 1, 1024), "><");
        if (gpus.size() + adapters.size() > max_dumped_devices) break;
        if (tag.starts_with("pci ")) pci = tag;
        if (tag.starts_with("cpu ")) ++sockets;
        if (tag.starts_with("gpu ")) {
            architecture = attribute(tag, has(tag, " sm=") ? "sm" : "gcn");
            gpus.push_back({std::string(attribute(pci, "busid")),
                            line,
                            {{"NVLinks per GPU", 0},
                             {"PCIe lanes per GPU", figure_in(pci, "link_width")},
                             {"GPUDirect RDMA", figure_in(tag, "gdr")}}});
        }
        if ((tag.starts_with("nvlink ") || tag.starts_with("xgmi ")) && !gpus.empty())
            gpus.back().figures["NVLinks per GPU"] += figure_in(tag, "count");
        if (tag.starts_with("net "))
            adapters.push_back(
                {std::string(attribute(tag, "name")), line, {{"adapter Mb/s", figure_in(tag, "speed")}}});
    }
    parsed.topologies[parsed.file()] = {
        {"GPUs",
         fmt::format("{}{}{}", gpus.size(), architecture.empty() ? "" : " of architecture ", architecture)},
        {"adapters", std::to_string(adapters.size())},
        {"NUMA nodes", std::to_string(sockets)}};
    compare_devices(parsed, gpus, true);
    // A node's storage and management adapters are rightly slower.
    compare_devices(parsed, adapters, false);
}

}  // namespace nccl_diag::logs
