#pragma once

#include "evidence/step.h"
#include "target.h"

namespace nccl_diag::fuzz {

/// Diagnoses the evidence and shows it as the commands do. `turn` picks among the slower forms.
Input diagnose_and_show(Evidence evidence, std::size_t turn);

}  // namespace nccl_diag::fuzz
