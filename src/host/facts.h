#pragma once

#include <algorithm>

#include "evidence/host.h"
#include "evidence/moment.h"
#include "host/gpus.h"

namespace nccl_diag {

struct HostReading {
    /// Holds /sys, /proc, /dev and the files asked about. Interfaces are always this process's.
    std::string root;
    /// The vendors' libraries say more than /sys, but take up to seconds. An empty name leaves one out.
    std::string verbs_library = "libibverbs.so.1";
    std::string nvml_library = default_nvml_library;
    Seconds timeout = 5;
    std::optional<int> limits_of = 0;  ///< The process whose limits count: 0 for this one.
};

/// "0000:1b:00.0", among the names in a folder of sysfs.
inline bool is_pci_address(std::string_view name) {
    return std::ranges::count(name, ':') == 2;
}

/// Whatever can hang is read in children, so this returns within `timeout`. For single-threaded programs.
HostFacts read_host_facts(const HostQuestions& questions, const HostReading& reading = {});

}  // namespace nccl_diag
