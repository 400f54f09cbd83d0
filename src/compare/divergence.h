#pragma once

#include "compare/compare.h"

namespace nccl_diag {

/// Fills in each run's progress, and the stage at which they part.
void find_divergence(const Run& good, const Run& bad, Comparison& comparison);

}  // namespace nccl_diag
