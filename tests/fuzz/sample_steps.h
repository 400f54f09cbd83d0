#pragma once

#include <vector>

#include "evidence/step.h"

namespace nccl_diag::fuzz {

/// Small watched steps: a healthy one, and then some for each kind of trouble.
std::vector<Evidence> sample_steps();

}  // namespace nccl_diag::fuzz
