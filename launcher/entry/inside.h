#pragma once

#include "launcher/passage.h"

namespace nccl_diag {

/// The variables for the container's program, given those that the runtime and the image have left it.
Variables settle_inside(const Passage& passage, const Variables& present);

}  // namespace nccl_diag
