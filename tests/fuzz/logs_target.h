#pragma once

#include <string_view>

#include "evidence/step.h"

namespace nccl_diag::fuzz {

/// Reads an input of the logs target.
Evidence evidence_in_logs(std::string_view input);

}  // namespace nccl_diag::fuzz
