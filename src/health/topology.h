#pragma once

#include <map>
#include <set>

#include "logs/input/lines.h"
#include "present/findings.h"

namespace nccl_diag::health {

/// NCCL's names, nearest first.
enum class Distance { LOC, NVL, PIX, PXB, PHB, SYS, unknown };

struct Device {
    std::string name;  ///< "GPU0", "mlx5_0".
    std::string kind;  ///< "gpu", "rdma" or "ethernet".
    std::string address;
    std::vector<std::string> path;     ///< From the host bridge down to the device.
    std::vector<std::string> nvlinks;  ///< The far end of each.
    std::optional<int> numa;
};

/// The GPUs and then the adapters in what read_node() gave.
std::vector<Device> devices_of(const Document& node);

Distance distance_between(const Device& one, const Device& other);

/// "NV18" for 18 links, "PIX", "?".
std::string distance_text(const Device& one, const Device& other);

/// The connections that one host's ranks logged.
class LoggedRoutes : public LineSink {
  public:
    /// With no `host`, the first that logs a connection.
    explicit LoggedRoutes(std::string only_host) : host(std::move(only_host)) {}

    void line(std::string_view text, std::uint64_t number, bool cut) override;
    void too_long(std::uint64_t /*number*/) override {}
    void progress() override {}

    std::string host;
    /// By the two GPUs as the log names them, the second empty for the network: "P2P/CUMEM", "NET/IB/0".
    std::map<std::pair<std::string, std::string>, std::set<std::string>> routes;
    std::map<std::string, std::string> adapters;  ///< By NCCL's number.
};

struct Route {
    std::string from, to, distance;
    std::string expected;  ///< "P2P", "SHM", "NET", "GDRDMA", "PXN" or "host memory"; empty if unknown.
    std::string logged;
};

struct Routes {
    std::vector<Route> routes;
    HealthFindings findings;
};

/// Each pair of GPUs and each GPU with each adapter, under `variables`, NCCL's settings by name.
Routes routes_of(const Document& node, const std::map<std::string, std::string>& variables,
                 const LoggedRoutes& logged);

}  // namespace nccl_diag::health
