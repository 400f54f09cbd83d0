#pragma once

#include "settings/site_sections.h"

namespace nccl_diag {

/// What the site's file says for a step of `job` on `nodes`. Slurm is asked only what the file needs to know;
/// if it does not answer, that is one of the file's `problems`, since a section may hold a cap.
SiteForStep load_site_for_job(const std::string& path, const std::string& job,
                              const std::vector<std::string>& nodes);

}  // namespace nccl_diag
