#pragma once

#include "agent/process_tree.h"
#include "util/child.h"

namespace nccl_diag {

// Each of these starts a child that asks one of the job's own recorders about a stall, and saves the answer
// in the step's folder. It returns null if there is no rank to ask.

/// PyTorch's flight recorder, of `pids`, or of all ranks if that is empty.
std::unique_ptr<Child> dump_flight_recorders(const AgentOptions& options, const ProcessTree& tree,
                                             const std::vector<int>& pids);
/// NCCL's RAS.
std::unique_ptr<Child> dump_ras(const AgentOptions& options, const ProcessTree& tree);

}  // namespace nccl_diag
