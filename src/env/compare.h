#pragma once

#include <map>
#include <string>
#include <vector>

#include "env/finding.h"
#include "evidence/process.h"

namespace nccl_diag::env {

/// How one rank is set up. Whatever is not known stays empty, and is not compared.
struct RankSetup {
    int rank = 0;  ///< Negative if it is not known, and still distinct.
    std::string host;
    /// As NCCL read it. Null if that is not known, which is not the same as setting nothing.
    const std::map<std::string, std::string>* environment = nullptr;
    const LogFacts* log = nullptr;
    const std::vector<Interface>* interfaces = nullptr;
    std::string driver_version;
    std::string
        network_id;  ///< Equal for ranks that share a loopback interface, whatever their hosts are called.
    /// A log shows only some of its settings, and unequal shares of each node's ranks.
    bool from_log = false;
};

/// The serious ones can keep ranks from working together.
enum class Differences { serious, all };

/// Where ranks that share a communicator differ in what they must or should agree on.
Findings compare_ranks(const std::vector<RankSetup>& ranks, Differences which = Differences::all);

}  // namespace nccl_diag::env
