#pragma once

#include <string>
#include <vector>

namespace nccl_diag {

/// `nccl-diag report --summary`. Returns the exit status.
int run_summary(const std::vector<std::string>& paths, bool json, bool redact);

}  // namespace nccl_diag
