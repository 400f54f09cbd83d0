#pragma once

#include <ctime>
#include <string>

#include "evidence/timing.h"

namespace nccl_diag {

/// In Prometheus's text format.
std::string metrics_text(const JobSummary& summary, std::time_t now);

}  // namespace nccl_diag
