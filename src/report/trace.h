#pragma once

#include <string>

#include "evidence/step.h"

namespace nccl_diag {

inline constexpr std::string_view trace_start = R"({"displayTimeUnit":"ms","traceEvents":[)";

bool has_trace(const Evidence& evidence);

/// Every rank's last calls in Chrome's trace format, which Perfetto opens.
std::string chrome_trace(const Evidence& evidence);

}  // namespace nccl_diag
