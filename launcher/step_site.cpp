#include "launcher/step_site.h"

#include "slurm/job_traits.h"

namespace nccl_diag {

SiteForStep load_site_for_job(const std::string& path, const std::string& job,
                              const std::vector<std::string>& nodes) {
    SiteForStep general = load_site_for(path, {.unknown = true});
    if (!general.depends_on_step) return general;
    const auto traits = job_traits(job);
    const auto features = general.depends_on_features ? shared_features(nodes) : std::vector<std::string>{};
    if (traits && features)
        return load_site_for(path, {traits->partition, traits->account, *features, traits->has_gpus});
    general.site.problems.emplace_back(
        "its sections were left out, as squeue or sinfo did not describe the step");
    return general;
}

}  // namespace nccl_diag
