#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// The evidence in the files and folders that a user names. Throws Refusal.
Evidence read_inputs(const std::vector<std::string>& paths);

}  // namespace nccl_diag
