#pragma once

#include "env/plan.h"
#include "launcher/variables.h"
#include "settings/site.h"

// What a task gains from the site's file and the presets.
namespace nccl_diag {

/// What the site's file says for a step of `job` on `nodes`. Slurm is asked only what the file needs to know;
/// if it does not answer, that is one of the file's `problems`, since a section may hold a cap.
SiteForStep load_site_for_job(const std::string& path, const std::string& job,
                              const std::vector<std::string>& nodes);

/// Of two variables with one name the later wins. `path` is only for naming where each was set.
env::Environment site_environment(const std::vector<SiteVariable>& variables, const std::string& path);

Variables values_of(const env::Environment& environment);

env::Wishes wishes_of(const Settings& settings, env::Environment site);

/// `user`, and what any config file that NCCL or RCCL might read adds. `home` is the password database's.
/// It waits a few seconds at most.
env::Environment with_config_files(const Variables& user, const std::string& home);

/// What Slurm's variables, or else the task's place, say of the step.
env::Job job_of(const Variables& user, unsigned world_size, unsigned local_world_size);

/// The variables that we set, each with the reason, for the report.
env::Environment with_reasons(const Variables& ours);

/// What watching would add to `environment`, for showing.
env::Environment watch_preview(const Settings& settings, const env::Environment& environment);

}  // namespace nccl_diag
