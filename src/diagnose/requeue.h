#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// The nodes to avoid when the job runs again, perhaps none. Nothing if it would only fail the same way.
std::optional<std::vector<std::string>> nodes_to_avoid(const Evidence& evidence, const Verdict& verdict);

}  // namespace nccl_diag
