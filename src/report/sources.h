#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// The kinds of evidence that there are for any rank: "wrappers", "profiler", "logs" and "stacks".
std::vector<std::string> sources_of(const Evidence& evidence);

}  // namespace nccl_diag
