#pragma once

#include "env/plan.h"

namespace nccl_diag {

/// What `nccl-diag env` has found. Of a script, all but the findings are its last launch's.
struct EnvAnswer {
    env::Findings findings;
    env::Job job;
    env::Plan plan;
    env::Environment environment;  ///< With the plan's additions.
    env::Environment ours;         ///< What watching adds.
};

std::string findings_text(const env::Findings& findings, env::Severity least);
std::string env_text(const EnvAnswer& answer);
std::string env_json(const EnvAnswer& answer);

}  // namespace nccl_diag
