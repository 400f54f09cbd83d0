#pragma once

#include "diagnose/runs/compare.h"

namespace nccl_diag {

/// Fills in each run's progress, and the stage at which they part.
void find_parting(const Run& good, const Run& bad, Comparison& comparison);

}  // namespace nccl_diag
