#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// Something amiss in the step's set-up, once for all the ranks that have it.
struct SetupNotice {
    std::string key;  ///< The same whenever the same thing is found.
    SetupFinding finding;
    std::string where;  ///< Empty for everywhere, or if the finding itself says.
    std::vector<Culprit> culprits;
    bool at_launch = false;

    /// As told to the user, without the program's name.
    std::vector<std::string> lines() const;
};

/// What the agents found, where ranks differ, and a slow init. Too costly to work out at every turn.
std::vector<SetupNotice> setup_notices(const Evidence& evidence);

/// Adds them to the findings, but for what the verdict already says.
void add_setup_findings(const Evidence& evidence, Diagnosis& diagnosis);

}  // namespace nccl_diag
