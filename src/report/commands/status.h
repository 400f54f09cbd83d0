#pragma once

#include "evidence/rank_status.h"
#include "evidence/step.h"

namespace nccl_diag {

/// The step's age, and its ranks grouped by what they are doing.
std::string status_text(const Evidence& evidence, const std::vector<RankStatus>& ranks);

}  // namespace nccl_diag
