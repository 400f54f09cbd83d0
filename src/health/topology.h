#pragma once

#include <set>

#include "evidence/finding.h"
#include "health/node_info.h"

namespace nccl_diag::health {

/// NCCL's names, nearest first.
enum class Distance { LOC, NVL, PIX, PXB, PHB, SYS, unknown };

struct Device {
    std::string name;  ///< "GPU0", "mlx5_0".
    DeviceKind kind = DeviceKind::gpu;
    std::string address;
    std::vector<std::string> path;     ///< From the host bridge down to the device.
    std::vector<std::string> nvlinks;  ///< The far end of each.
    std::optional<int> numa;
};

/// The GPUs and then the adapters in what read_node() gave.
std::vector<Device> devices_of(const NodeInfo& node);

Distance distance_between(const Device& one, const Device& other);

/// "NV18" for 18 links, "PIX", "?".
std::string distance_text(const Device& one, const Device& other);

/// The connections that one host's ranks logged.
struct LoggedRoutes {
    void read_line(std::string_view text);

    std::string host;  ///< If it starts empty, the first that logs a connection.
    /// By the two GPUs as the log names them, the second empty for the network: "P2P/CUMEM", "NET/IB/0".
    std::map<std::pair<std::string, std::string>, std::set<std::string>> routes;
    std::map<std::string, std::string> adapters;  ///< By NCCL's number.
};

/// Empty without a `log`. Throws Refusal if the log cannot be read, or shows no connection.
LoggedRoutes read_logged_routes(const std::string& log, const std::string& host);

struct Route {
    std::string from, to, distance;
    std::string expected;  ///< "P2P", "SHM", "NET", "GDRDMA", "PXN" or "host memory"; empty if unknown.
    std::string logged;
};

struct Routes {
    std::vector<Route> routes;
    Findings findings;
};

/// Each pair of GPUs and each GPU with each adapter, under `variables`, NCCL's settings by name.
Routes routes_of(const NodeInfo& node, const std::map<std::string, std::string>& variables,
                 const LoggedRoutes& logged);

}  // namespace nccl_diag::health
