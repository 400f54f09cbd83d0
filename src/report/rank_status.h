#pragma once

#include <vector>

#include "evidence/rank_status.h"
#include "evidence/step.h"

namespace nccl_diag {

/// Every rank of the step, in order.
std::vector<RankStatus> rank_status(const Evidence& evidence);

}  // namespace nccl_diag
