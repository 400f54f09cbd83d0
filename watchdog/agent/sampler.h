#pragma once

#include <optional>
#include <set>
#include <vector>

#include "agent/process_tree.h"
#include "agent/usage.h"
#include "evidence/process.h"

namespace nccl_diag {

/// The threads that have issued its collectives, by their ids in its own namespace.
std::set<int> issuing_threads(const Process& process);

/// Reads the totals of a process and its threads from /proc. Those of a thread that has not run since
/// `previous` are taken from there. Nothing if the process has gone.
std::optional<UsageSample> sample_process(const Process& process, const std::vector<OpenFile>& files,
                                          const UsageSample* previous);

void sample_helpers(UsageSample& sample, const std::vector<int>& helpers, const UsageSample* previous);

/// The processes that may work for a rank: its descendants that are not ranks, the task's processes that have
/// lost their parent, and until its first init what its script runs beside it. Fills `unrelated` with those
/// that need not be looked at again.
std::vector<int> helpers_of(ProcessTree& tree, const WatchedProcess& watched, std::set<int>& unrelated);

}  // namespace nccl_diag
