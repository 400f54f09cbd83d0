#pragma once

#include <algorithm>
#include <string>
#include <vector>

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

inline bool any_error(const HealthFindings& findings) {
    return std::ranges::any_of(findings, &HealthFinding::error);
}

}  // namespace nccl_diag
