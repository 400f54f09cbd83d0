#pragma once

#include <vector>

#include "evidence/network.h"

namespace nccl_diag {

/// The addresses of this network namespace's interfaces that are up, in the order in which NCCL sees them.
std::vector<Interface> network_interfaces();

}  // namespace nccl_diag
