#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/network.h"

namespace nccl_diag {

enum class LinkLayer { infiniband, ethernet, other };

/// An entry of a RoCE port's GID table that is in use.
struct Gid {
    int index = 0;
    int roce_version = 0;
    bool link_local = false;

    bool operator==(const Gid&) const = default;
};

struct RdmaPort {
    std::string device;  ///< "mlx5_0".
    int number = 1;
    bool active = false;
    LinkLayer link = LinkLayer::other;
    int gigabits = 0;
    std::vector<Gid> gids;
    bool usable = true;  ///< False if the kernel has it, but libibverbs is missing or cannot open it.

    bool operator==(const RdmaPort&) const = default;
};

/// What one node offers to NCCL.
struct HostFacts {
    std::vector<Interface> interfaces;  ///< In the kernel's order, of which NCCL takes the first that fits.
    /// Without EFA's, which NCCL's own verbs transport cannot use. Absent if they could not be read.
    std::optional<std::vector<RdmaPort>> rdma_ports;
    int efa_adapters = 0;
    int slingshot_adapters = 0;

    int nvidia_gpus = 0;
    int amd_gpus = 0;
    std::optional<bool> nvlink;  ///< Or AMD's xGMI. Absent if nothing could tell.
    bool gpudirect = false;      ///< A peer-memory module is loaded, or the GPU driver offers DMA-BUF.
    std::string driver_version;

    std::optional<std::uint64_t> locked_memory_limit;  ///< In bytes; absent if there is none.
    std::optional<std::uint64_t> shared_memory_free;   ///< Bytes in /dev/shm; 0 if it cannot be written.

    /// Whether each path or library that was asked about is there. No entry means that it is not known.
    std::map<std::string, bool> readable;
    std::map<std::string, bool> writable;
    std::map<std::string, bool> libraries;

    std::vector<std::string> unanswered;  ///< What did not answer in time: "the RDMA adapters".

    bool operator==(const HostFacts&) const = default;
};

/// The paths and libraries that an environment names, for the host's reader to look for.
struct HostQuestions {
    std::vector<std::string> files;
    std::vector<std::string> folders;  ///< To be written in.
    std::vector<std::string> libraries;
    std::string library_path;  ///< The workload's LD_LIBRARY_PATH.

    bool operator==(const HostQuestions&) const = default;
};

}  // namespace nccl_diag
