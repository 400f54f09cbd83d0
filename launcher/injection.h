#pragma once

#include "env/plan.h"
#include "launcher/variables.h"
#include "settings/site_sections.h"
#include "util/descriptor.h"

// What a task gains from the site's file and the presets.
namespace nccl_diag {

/// A later one wins. `path` only names places.
env::Environment site_environment(const std::vector<SiteVariable>& variables, const std::string& path);

env::Wishes wishes_of(const Settings& settings, env::Environment site);

/// `user`, and what any config file that NCCL or RCCL might read adds. `home` is the password database's.
/// It waits a few seconds at most.
env::Environment with_config_files(const Variables& user, const std::string& home);

/// What Slurm's variables, or else the task's place, say of the step.
env::Job job_of(const Variables& user, unsigned world_size, unsigned local_world_size);

/// Whether the task must wait for its agent to look at the node. Otherwise validation delays nothing.
bool needs_preflight(const Settings& settings);

struct PreflightAnswer {
    bool refused = false;
    env::Environment additions;
};

/// Nothing if the agent does not answer in time.
std::optional<PreflightAnswer> await_preflight(const Descriptor& agent);

/// What watching would add to `environment`, for showing.
env::Environment watch_preview(const Settings& settings, const env::Environment& environment);

}  // namespace nccl_diag
