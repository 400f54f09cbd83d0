#pragma once

#include <optional>

#include "evidence/step.h"

namespace nccl_diag {

bool was_refused(const Task& task);

/// For a step with a task that was not run. It is `healthy` while the other tasks may yet be refused too.
std::optional<Verdict> refusal(const Evidence& evidence);

}  // namespace nccl_diag
