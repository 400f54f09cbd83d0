#pragma once

#include "present/document.h"

namespace nccl_diag {

/// What a health command found. In JSON it has a verdict's shape.
struct HealthFinding {
    std::string cause;
    std::string summary;
    std::string next;
    std::vector<std::string> hosts;
    std::string device;
    bool error = true;  ///< Otherwise a warning, which leaves the exit status 0.
    bool proved = true;
};

using HealthFindings = std::vector<HealthFinding>;

bool any_error(const HealthFindings& findings);

/// An object with "schema" and "findings", to which a command adds its own members.
Document findings_document(const HealthFindings& findings);

/// Each after an empty line.
std::string health_findings_text(const HealthFindings& findings);

}  // namespace nccl_diag
