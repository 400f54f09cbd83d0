#pragma once

#include "launcher/container_env.h"

namespace nccl_diag {

/// The variables for the container's program, given those that the runtime and the image have left it.
Variables variables_inside(const ContainerEnv& container, const Variables& present);

}  // namespace nccl_diag
