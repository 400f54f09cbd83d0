#pragma once

#include <string>

#include "evidence/comparison.h"

namespace nccl_diag {

std::string text_comparison(const Comparison& comparison);
std::string json_comparison(const Comparison& comparison);

}  // namespace nccl_diag
