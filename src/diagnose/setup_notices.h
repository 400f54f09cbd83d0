#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// Something amiss in the step's set-up, once for all the ranks that have it.
struct SetupNotice {
    std::string key;  ///< The same whenever the same thing is found.
    Finding finding;
    RankIds who;             ///< Empty if all have it.
    bool names_who = false;  ///< The finding's own message names them.
    bool at_launch = false;
};

/// What the agents found, where ranks differ, and a slow init. Too costly to work out at every turn.
std::vector<SetupNotice> setup_notices(const Evidence& evidence);

/// Adds them to the findings, but for what the verdict already says.
void add_setup_findings(const Evidence& evidence, Diagnosis& diagnosis);

}  // namespace nccl_diag
