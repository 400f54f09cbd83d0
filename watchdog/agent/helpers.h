#pragma once

#include <set>
#include <vector>

#include "agent/process_tree.h"

namespace nccl_diag {

/// The processes that may work for a rank: its descendants that are not ranks, the task's processes that have
/// lost their parent, and until its first init what its script runs beside it. Fills `unrelated` with those
/// that need not be looked at again.
std::vector<int> helpers_of(ProcessTree& tree, const WatchedProcess& watched, std::set<int>& unrelated);

}  // namespace nccl_diag
