#pragma once

#include <string_view>
#include <vector>

#include "evidence/setup.h"

namespace nccl_diag::env {

using Severity = SetupSeverity;
using Finding = SetupFinding;
using Findings = std::vector<Finding>;

inline std::string_view id_of(Severity severity) {
    return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "note";
}

/// "warning (WHERE): ...", and then its fix.
std::vector<std::string> lines_of(const Finding& finding, std::string_view where = {});

}  // namespace nccl_diag::env
