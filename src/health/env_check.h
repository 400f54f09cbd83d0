#pragma once

#include "env/plan.h"
#include "settings/settings.h"

namespace nccl_diag {

/// The options of `nccl-diag env`.
struct EnvRequest {
    std::string script, request, release, site, partition, account, features, root;
    int nodes = 0;
    bool no_host = false;
};

/// What `nccl-diag env` has found. Of a script, all but the findings are its last launch's.
struct EnvAnswer {
    Findings findings;
    env::Job job;
    env::Plan plan;
    env::Environment environment;   ///< With the plan's additions.
    env::Environment ours;          ///< What watching adds.
    std::optional<Mode> site_mode;  ///< With --site: that of a GPU step which does not ask.
};

/// Validates this environment, or each launch of a job script. Throws Refusal.
EnvAnswer check_environment(const EnvRequest& arguments);

/// What the presets in `settings` add to this process's environment, on this node.
env::Plan plan_presets(const Settings& settings);

}  // namespace nccl_diag
