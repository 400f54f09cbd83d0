#pragma once

#include <vector>

#include "evidence/step.h"
#include "evidence/whereabouts.h"

namespace nccl_diag {

/// Every rank of the step, in order.
std::vector<Whereabouts> whereabouts(const Evidence& evidence);

}  // namespace nccl_diag
