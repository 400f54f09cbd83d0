#pragma once

#include <string>
#include <vector>

#include "launcher/container_env.h"

namespace nccl_diag {

struct Invocation {
    std::string program;
    std::vector<std::string> words;
    Variables variables;
};

/// Changes an invocation of Apptainer or Singularity so that its container is watched as far as possible, and
/// gets no variable that names a file which it lacks. `own_folder` holds this program and the probe.
Invocation prepare_apptainer(Invocation given, const std::string& own_folder);

/// `variables` without the probe in LD_PRELOAD, where a script may have kept it in a value of its own.
Variables without_probe(Variables variables);

/// The variables for the container's program, given those that the runtime and the image have left it.
Variables variables_inside(const ContainerEnv& container, const Variables& present);

}  // namespace nccl_diag
