#pragma once

#include "evidence/host.h"

// Everything that is read of RDMA ports. A port's state, rate and counters come from the adapter's firmware,
// which may never answer, so they are read in a Child.
namespace nccl_diag {

/// An InfiniBand, RoCE or EFA port, as sysfs shows it. What cannot be read is empty.
struct VerbsPort {
    std::string name;    ///< "mlx5_0:1".
    std::string state;   ///< "ACTIVE", "DOWN".
    std::string folder;  ///< In sysfs.
    // Only with PortDetail::full:
    std::string link;  ///< "InfiniBand", "Ethernet".
    std::optional<int> gigabits;
    std::string board, firmware;

    bool active() const { return state.starts_with("ACTIVE"); }
};

enum class PortDetail { state, full };

/// The ports under ROOT/sys.
std::vector<VerbsPort> verbs_ports(const std::string& root = {}, PortDetail detail = PortDetail::state);

/// The ports that NCCL's verbs transport could use, which excludes EFA's. Given a libibverbs to load, they
/// are described as that library shows them to NCCL.
std::vector<RdmaPort> read_rdma_ports(const std::string& root, const std::string& verbs_library);

/// Bytes sent and received so far, by every user of the port.
std::uint64_t traffic_bytes(const VerbsPort& port);

/// The adapter, such as "mlx5_0", that a process reaches through this open file; empty if it is none.
std::string verbs_adapter_of(const std::string& file, const std::string& root = {});

/// "0000:18:00.0"; empty for an adapter that is only software.
std::string adapter_pci_address(const std::string& adapter, const std::string& root = {});

}  // namespace nccl_diag
