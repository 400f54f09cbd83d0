#pragma once

#include "launcher/container_env.h"

namespace nccl_diag {

/// `variables` without the probe in LD_PRELOAD, where a script may have kept it in a value of its own.
Variables without_probe(Variables variables);

/// The variables for the container's program, given those that the runtime and the image have left it.
Variables variables_inside(const ContainerEnv& container, const Variables& present);

}  // namespace nccl_diag
