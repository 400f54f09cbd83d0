#pragma once

#include <string>

#include "compare/run_summary.h"
#include "evidence/comparison.h"

namespace nccl_diag {

std::string text_comparison(const Comparison& comparison);
std::string json_comparison(const Comparison& comparison);

std::string text_summary(const RunSummary& summary);
std::string json_summary(const RunSummary& summary);

}  // namespace nccl_diag
