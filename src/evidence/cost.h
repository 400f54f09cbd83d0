#pragma once

#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// The step's GPUs times the length of the stall.
double gpu_hours_lost(const Evidence& evidence, const Verdict& finding);

}  // namespace nccl_diag
