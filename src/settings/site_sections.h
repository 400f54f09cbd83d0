#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "settings/site.h"

namespace nccl_diag {

/// What a section of the site's file can ask of a step.
struct StepTraits {
    std::string partition;
    std::string account;
    std::vector<std::string> features;
    bool has_gpus = false;
    bool unknown = false;  ///< None of the above is known, so no condition is met.
};

struct SiteVariable {
    std::string name;
    std::string value;
    int line = 0;
    std::string section;  ///< Its heading, as "[partition=gpu]"; empty above the first.
    int section_line = 0;
};

struct SiteForStep {
    Site site;                                ///< Its `problems` are those of the whole file.
    std::vector<SiteVariable> variables;      ///< For this step, if it has GPUs. A later one wins.
    std::vector<SiteVariable> all_variables;  ///< Of every section.
    bool depends_on_step = false;
    bool may_start_watching = false;  ///< A section could watch a step that the lines above it would not.
    bool depends_on_features = false;
};

/// Reads a site file that may also hold `env.NAME=VALUE` lines and headings such as
/// `[partition=a,b account=c feature=d gpus=on]` or `[all]`. The lines of every section that fits the step
/// apply in order, except that `enabled=off` above the first heading is final. Variables, `net`, `tune`
/// and `env=strict` are for steps with GPUs, unless their heading says `gpus=off`.
SiteForStep parse_site_for(std::string_view text, const StepTraits& step);

/// A file that does not exist says nothing.
SiteForStep load_site_for(const std::string& path, const StepTraits& step);

}  // namespace nccl_diag
