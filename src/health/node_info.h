#pragma once

#include "host/gpus.h"
#include "host/nic_counters.h"
#include "host/rdma_ports.h"
#include "util/fields.h"

namespace nccl_diag::health {

enum class DeviceKind { gpu, rdma, ethernet };
NCCL_DIAG_NAMES(DeviceKind, "gpu", "rdma", "ethernet")

struct PciDevice {
    std::string name;
    DeviceKind kind = DeviceKind::gpu;
    std::vector<std::string> path;  ///< PCI addresses, from the host bridge down to the device.
    std::optional<int> numa;
    std::string iommu;
    /// The bridges above a GPU whose ACS sends peer-to-peer traffic up to the CPU. Only root can read it.
    std::optional<std::vector<std::string>> acs_redirects;
};

struct InterfaceAddress {
    std::string name, address;
};

struct MemoryLimit {
    std::optional<std::uint64_t> bytes;  ///< Absent if it is unlimited.
};

/// A node's devices, limits and versions: `node` in `check --json`. What could not be read is absent.
struct NodeInfo {
    std::string name;
    std::optional<std::string> nccl;

    std::optional<std::vector<GpuHealth>> gpus;
    std::optional<std::string> problem;  ///< Why there are no `gpus`, if the driver answered.
    bool nvml_failed = false;            ///< The problem is an error from NVML, and not its absence.

    std::optional<std::vector<VerbsPort>> ports;
    NicCounters counters;
    std::optional<std::vector<PciDevice>> pci;

    /// Present if the operating system answered, which is also the source of the rest of this group.
    std::optional<std::vector<InterfaceAddress>> interfaces;
    std::optional<bool> gpudirect;
    std::optional<MemoryLimit> locked_memory;
    bool privileged = false, in_job = false, just_booted = false;
    std::optional<std::uint64_t> shared_memory_free;
    std::optional<bool> removes_ipc;
    std::optional<bool> fabric_manager_runs;  ///< Absent without NVSwitches.
    std::map<std::string, std::string> versions;

    std::vector<std::string> unanswered;  ///< What timed out: "the GPU driver".
};

/// The list, or an empty one if it could not be read.
template <class T>
const std::vector<T>& or_empty(const std::optional<std::vector<T>>& list) {
    static const std::vector<T> empty;
    return list ? *list : empty;
}

/// Reads this node, or the copy of its /sys, /proc, /etc and /dev under `root`. Everything that can hang is
/// read in a Child. Throws Refusal if `root` cannot be read.
NodeInfo read_node(const std::string& root, double timeout, std::string nvml_library = {});

}  // namespace nccl_diag::health
