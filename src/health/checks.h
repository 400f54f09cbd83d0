#pragma once

#include "evidence/finding.h"
#include "health/node_info.h"

namespace nccl_diag::health {

/// In order of severity.
enum class Grade { not_checked, ok, warning, failed };
NCCL_DIAG_NAMES(Grade, "not checked", "ok", "warning", "failed")

struct Check {
    std::string id;
    Grade grade = Grade::not_checked;
    std::string text;
};

/// What the admin says that the node has; 0 where nothing is said.
struct Expected {
    int gpus = 0;
    int ports = 0;
    int gigabits = 0;
};

struct CheckResults {
    std::vector<Check> checks;
    Findings findings;
};

/// Pure.
CheckResults check_node(const NodeInfo& node, const Expected& expected);

}  // namespace nccl_diag::health
