#pragma once

#include <string>

#include "evidence/step.h"

namespace nccl_diag {

/// Which tasks have no agent in contact, while the step goes on; empty if none.
std::string unwatched_tasks_text(const Evidence& evidence);

/// For a collector that has run out of descriptors; empty if every task has been heard all the same.
std::string too_few_descriptors_text(const Evidence& evidence);

/// Which ranks use NCCL without the probe; empty if none.
std::string unprobed_ranks_text(const Evidence& evidence, bool probe_wanted);

}  // namespace nccl_diag
