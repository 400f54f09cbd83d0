#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// The evidence of one job in the files and folders that a user names: a saved step, logs and dumps. "-" is
/// standard input. Says on stderr what it skips, and shows progress. Throws Refusal if nothing is read.
Evidence read_inputs(const std::vector<std::string>& paths);

}  // namespace nccl_diag
