#pragma once

#include <map>
#include <string>

namespace nccl_diag {

/// Of the kernel and of the GPU and RDMA drivers that are loaded, by name. Asks no device, so it cannot hang.
std::map<std::string, std::string> node_versions(const std::string& root = {});

}  // namespace nccl_diag
