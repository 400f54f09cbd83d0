#pragma once

#include "diagnose/runs/compare.h"

namespace nccl_diag {

/// Fills in what changed, what did not, and what could not be compared.
void find_changes(const Evidence& good, const Evidence& bad, HostList host_list, Comparison& comparison);

}  // namespace nccl_diag
