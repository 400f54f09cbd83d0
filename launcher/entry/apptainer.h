#pragma once

#include <string>
#include <vector>

#include "launcher/variables.h"

namespace nccl_diag {

struct Invocation {
    std::string program;
    std::vector<std::string> words;
    Variables variables;
};

/// Changes an invocation of Apptainer or Singularity so that its container is watched as far as it can be,
/// and hears nothing of what it cannot have. `own_folder` holds us and the probe.
Invocation prepare_apptainer(Invocation given, const std::string& own_folder);

}  // namespace nccl_diag
