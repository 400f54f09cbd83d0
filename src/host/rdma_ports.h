#pragma once

#include "evidence/host.h"

namespace nccl_diag {

/// The ports under ROOT/sys, less EFA's. Given a libibverbs to load, they are then described as that shows
/// them to NCCL. A sick adapter can block this for ever: call it in a Child.
std::vector<RdmaPort> read_rdma_ports(const std::string& root, const std::string& verbs_library);

}  // namespace nccl_diag
