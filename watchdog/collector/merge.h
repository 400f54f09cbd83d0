#pragma once

#include <cstdint>
#include <map>

#include "evidence/step.h"
#include "protocol/progress.h"

namespace nccl_diag {

/// By communicator id, the count whose histories explain a mismatch.
using PinnedHistories = std::map<std::uint64_t, std::uint64_t>;

/// Lays an agent's update, already on the step's clock, over what is known of its task.
void merge_update(Task& known, Task update, const PinnedHistories& pinned);

void merge_progress(Task& known, const ProcessProgress& progress, Seconds clock_offset);

/// Forgets old communicators that every rank has closed, and old processes that ended well, so that a long
/// job takes no more memory than a short one.
void prune_evidence(Evidence& evidence, const PinnedHistories& pinned);

}  // namespace nccl_diag
