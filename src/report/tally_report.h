#pragma once

#include <string>

#include "report/tally.h"

namespace nccl_diag {

std::string text_tally(const Tally& tally);
std::string json_tally(const Tally& tally);

}  // namespace nccl_diag
