#pragma once

#include "present/findings.h"

namespace nccl_diag::health {

/// In order of gravity.
enum class Grade { not_checked, ok, warning, failed };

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

struct NodeHealth {
    std::vector<Check> checks;
    HealthFindings findings;
};

/// A pure function of what read_node() gave.
NodeHealth check_node(const Document& node, const Expected& expected);

std::string_view word_for(Grade grade);

/// For node_exporter's text file collector.
std::string prometheus_text(const NodeHealth& health, const Document& node, long long time);

}  // namespace nccl_diag::health
