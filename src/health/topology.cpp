#include "health/topology.h"

#include <fmt/core.h>

#include "inputs/read_lines.h"
#include "logs/formats/nccl_log.h"
#include "util/complain.h"

namespace nccl_diag::health {
namespace {

constexpr std::string_view distance_names[] = {"LOC", "NVL", "PIX", "PXB", "PHB", "SYS", "?"};
constexpr std::size_t max_logged_routes = 4096;

long nvlinks_between(const Device& one, const Device& other) {
    return std::ranges::count(one.nvlinks, other.address) +
           std::min(std::ranges::count(one.nvlinks, "switch"), std::ranges::count(other.nvlinks, "switch"));
}

/// What NCCL's settings allow.
struct RoutingRules {
    const std::map<std::string, std::string>& variables;
    bool gpudirect;

    std::string value(const char* name) const { return variables.contains(name) ? variables.at(name) : ""; }
    bool on(const char* name) const { return leading_number(value(name)).value_or(0) != 0; }

    Distance level(const char* name) const {
        constexpr Distance numbered[] = {Distance::LOC, Distance::PIX, Distance::PXB, Distance::PHB,
                                         Distance::SYS};
        const std::string text = value(name);
        if (const auto number = leading_number(text)) return numbered[std::min<std::uint64_t>(*number, 4)];
        if (text == "NVB" || text == "C2C") return Distance::NVL;
        const auto* found = std::ranges::find(distance_names, text);
        return found == std::end(distance_names) ? Distance::PXB
                                                 : static_cast<Distance>(found - distance_names);
    }

    std::string expected(const Device& gpu, const Device& other, const std::vector<Device>& all) const {
        const Distance distance = distance_between(gpu, other);
        if (distance == Distance::unknown) return "";
        if (other.kind == DeviceKind::gpu) {
            if (!on("NCCL_P2P_DISABLE") && distance <= level("NCCL_P2P_LEVEL")) return "P2P";
            return on("NCCL_SHM_DISABLE") ? "NET" : "SHM";
        }
        if (other.kind != DeviceKind::rdma || !gpudirect || on("NCCL_IB_DISABLE")) return "host memory";
        const Distance max_distance = level("NCCL_NET_GDR_LEVEL");
        if (distance <= max_distance) return "GDRDMA";
        const bool relayed = std::ranges::any_of(all, [&](const Device& relay) {
            return nvlinks_between(gpu, relay) > 0 &&
                   distance_between(relay, other) <= std::min(max_distance, Distance::PXB);
        });
        return relayed && !on("NCCL_PXN_DISABLE") ? "PXN" : "host memory";
    }
};

/// Logs name a GPU by its index, or in older releases by its address in hexadecimal: "1b000".
std::string logged_gpu(const std::string& word, const std::vector<Device>& devices) {
    if (word.size() < 4) return "GPU" + word;
    const std::uint64_t id = leading_number(word, 16).value_or(0);
    std::string address =
        fmt::format("{:04x}:{:02x}:{:02x}.0", id >> 20U, (id >> 12U) & 0xffU, (id >> 4U) & 0xffU);
    const auto found = std::ranges::find(devices, address, &Device::address);
    return found == devices.end() ? address : found->name;
}

std::string logged_adapter(const std::string& route, const LoggedRoutes& logged) {
    const auto parts = pieces_of(route, "/(");
    const std::string key =
        parts.size() < 3 ? "" : fmt::format("{}/{}", parts[1] == "Socket" ? "Socket" : "IB", parts[2]);
    return logged.adapters.contains(key) ? logged.adapters.at(key) : "network";
}

bool is_slower_than_allowed(const Route& route) {
    return is_one_of(route.expected, {"P2P", "GDRDMA"}) && !route.logged.empty() &&
           !has(route.logged, route.expected);
}

}  // namespace

std::vector<Device> devices_of(const NodeInfo& node) {
    std::vector<Device> on_bus, devices;
    for (const PciDevice& entry : or_empty(node.pci))
        on_bus.push_back({entry.name,
                          entry.kind,
                          entry.path.empty() ? "" : entry.path.back(),
                          entry.path,
                          {},
                          entry.numa});
    for (const GpuHealth& gpu : or_empty(node.gpus)) {
        const std::string address = gpu.address.value_or("");
        const auto found = std::ranges::find(on_bus, address, &Device::address);
        Device& device = devices.emplace_back(found == on_bus.end() ? Device{.address = address} : *found);
        device.name = fmt::format("GPU{}", gpu.index);
        device.nvlinks = or_empty(gpu.nvlinks);
    }
    const auto has_address = [](const std::vector<Device>& list, const std::string& address) {
        return std::ranges::count(list, address, &Device::address) > 0;
    };
    // Before Ampere's drivers, a switch has an address like any other far end.
    for (Device& device : devices) {
        for (std::string& end : device.nvlinks) {
            if (!has_address(on_bus, end) && !has_address(devices, end)) end = "switch";
        }
    }
    const bool from_nvml = !devices.empty();
    for (Device& device : on_bus) {
        if (device.kind == DeviceKind::gpu && from_nvml) continue;
        if (device.kind == DeviceKind::gpu) device.name = fmt::format("GPU{}", devices.size());
        devices.push_back(std::move(device));
    }
    return devices;
}

Distance distance_between(const Device& one, const Device& other) {
    if (one.name == other.name) return Distance::LOC;
    if (nvlinks_between(one, other) > 0) return Distance::NVL;
    if (one.path.empty() || other.path.empty()) return Distance::unknown;
    const std::size_t shared = std::ranges::mismatch(one.path, other.path).in1 - one.path.begin();
    // Both are below one root port. A PCIe switch shows as two bridges, so below a single shared switch each
    // path has only a downstream port and the device left.
    if (shared >= 2)
        return std::max(one.path.size(), other.path.size()) <= shared + 2 ? Distance::PIX : Distance::PXB;
    return one.numa == other.numa ? Distance::PHB : Distance::SYS;
}

std::string distance_text(const Device& one, const Device& other) {
    const Distance distance = distance_between(one, other);
    if (distance == Distance::NVL) return fmt::format("NV{}", nvlinks_between(one, other));
    return std::string(distance == Distance::LOC ? "X" : distance_names[static_cast<int>(distance)]);
}

void LoggedRoutes::read_line(std::string_view text) {
    if (routes.size() + adapters.size() > max_logged_routes) return;
    if (!has(text, " via ") && !has(text, " : Using [0]")) return;
    const auto parsed = parse_nccl_line(text);
    if (!parsed) return;
    const std::string_view message = parsed->message.substr(0, 1024);
    if (host.empty()) host = parsed->host;
    if (parsed->host != host) return;
    if (message.starts_with("NET/")) {
        const char* network = message.starts_with("NET/Socket") ? "Socket" : "IB";
        for (const std::string_view word : pieces_of(until(message, ";"), " ")) {
            if (word.starts_with('[') && has(word, ":"))
                adapters.emplace(fmt::format("{}/{}", network, until(word.substr(1), "]")),
                                 until(after(word, "]"), ":"));
        }
        return;
    }
    const std::string from(until(after(message, "["), "]")),
        to(until(after(after(message, " -> "), "["), "]"));
    if (!leading_number(from, 16) || !leading_number(to, 16)) return;
    std::string_view route = trimmed(after(message, " via "));
    route = route.starts_with("direct shared memory") ? "SHM" : until(route, " ").substr(0, 64);
    const bool remote = has(route, "NET/");
    auto& known = routes[{remote && has(message, "[receive]") ? to : from, remote ? "" : to}];
    if (known.size() < 64) known.emplace(route);
}

LoggedRoutes read_logged_routes(const std::string& log, const std::string& host) try {
    LoggedRoutes logged{.host = std::string(until(host, "."))};
    if (log.empty()) return logged;
    read_lines(log, [&](std::string_view text, std::uint64_t /*number*/, bool cut) {
        if (!cut) logged.read_line(text);
    });
    if (!logged.routes.empty()) return logged;
    throw Refusal(log + " shows no connection" + (logged.host.empty() ? "" : " on " + logged.host) +
                  "; NCCL logs them with NCCL_DEBUG=INFO");
} catch (const UnreadableInput& error) {
    throw Refusal("cannot read " + log + ": " + error.what());
}

Routes routes_of(const NodeInfo& node, const std::map<std::string, std::string>& variables,
                 const LoggedRoutes& logged) {
    const std::vector<Device> devices = devices_of(node);
    const RoutingRules rules{variables, node.gpudirect.value_or(false)};
    std::map<std::pair<std::string, std::string>, std::set<std::string>> taken;
    for (const auto& [ends, transports] : logged.routes) {
        for (const std::string& transport : transports) {
            const std::string from = logged_gpu(ends.first, devices);
            if (ends.second.empty())
                taken[{from, logged_adapter(transport, logged)}].insert(transport);
            else
                taken[std::minmax(from, logged_gpu(ends.second, devices))].insert(transport);
        }
    }
    const auto take = [&](const std::pair<std::string, std::string>& ends) {
        std::string text = join({taken[ends].begin(), taken[ends].end()}, ", ");
        taken.erase(ends);
        return text;
    };
    Routes result;
    for (auto gpu = devices.begin(); gpu != devices.end() && gpu->kind == DeviceKind::gpu; ++gpu) {
        for (auto other = gpu + 1; other != devices.end(); ++other) {
            std::pair ends{gpu->name, other->name};
            if (other->kind == DeviceKind::gpu && ends.second < ends.first)
                std::swap(ends.first, ends.second);
            result.routes.push_back({gpu->name, other->name, distance_text(*gpu, *other),
                                     rules.expected(*gpu, *other, devices), take(ends)});
            const Route& route = result.routes.back();
            if (!is_slower_than_allowed(route)) continue;
            const std::string summary = fmt::format("{} reached {} by {}, where {} allows {}", route.from,
                                                    route.to, route.logged, route.distance, route.expected);
            constexpr const char* next = "run `nccl-diag env` in the job, and `nccl-diag check` on the node";
            result.findings.push_back({.severity = Severity::error,
                                       .summary = summary,
                                       .next = next,
                                       .cause = "slow-path",
                                       .hosts = {logged.host},
                                       .device = route.from,
                                       .proved = false});
        }
    }
    while (!taken.empty()) {
        const auto ends = taken.begin()->first;
        result.routes.push_back({ends.first, ends.second, "?", "", take(ends)});
    }
    return result;
}

}  // namespace nccl_diag::health
