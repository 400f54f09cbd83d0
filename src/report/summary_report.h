#pragma once

#include <string>

#include "compare/run_summary.h"

namespace nccl_diag {

std::string text_summary(const RunSummary& summary);
std::string json_summary(const RunSummary& summary);

}  // namespace nccl_diag
