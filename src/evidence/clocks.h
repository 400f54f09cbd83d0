#pragma once

#include "evidence/step.h"

namespace nccl_diag {

/// No step has more, and a wrong id must not make us allocate for two billion.
inline constexpr int max_tasks = 1 << 22;

/// Moves every Moment in `task` onto another clock.
void shift_moments(Task& task, Seconds offset);
void shift_moments(Activity& activity, Seconds offset);

}  // namespace nccl_diag
