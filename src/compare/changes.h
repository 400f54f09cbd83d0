#pragma once

#include "compare/compare.h"

namespace nccl_diag {

/// Fills in what changed, what did not, and what could not be compared.
/// False if the runs have digests that cannot be compared, such as those of two users.
bool find_changes(const Evidence& good, const Evidence& bad, HostList host_list, Comparison& comparison);

}  // namespace nccl_diag
