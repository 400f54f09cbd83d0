#pragma once

#include <string_view>
#include <vector>

#include "evidence/setup.h"

namespace nccl_diag::env {

/// "warning (WHERE): ...", and then its fix.
std::vector<std::string> lines_of(const Finding& finding, std::string_view where = {});

}  // namespace nccl_diag::env
