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

/// Changes an invocation of Apptainer or Singularity so that its container is watched as far as possible, and
/// gets no variable that names a file which it lacks. `own_folder` holds this program and the probe.
Invocation prepare_apptainer(Invocation given, const std::string& own_folder);

}  // namespace nccl_diag
