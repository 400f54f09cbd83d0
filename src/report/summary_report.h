#pragma once

#include <string>

#include "compare/run_summary.h"

namespace nccl_diag {

std::string text_tally(const RunSummary& tally);
std::string json_tally(const RunSummary& tally);

}  // namespace nccl_diag
