#pragma once

#include <optional>

#include "diagnose/live/stalls.h"

namespace nccl_diag {

/// Chooses among the rules for one stall, so that a cause comes before its effects.
Verdict explain(const JobView& job, const Stall& stall);

/// The same for a step that has failed without stalling.
std::optional<Verdict> explain_failure(const JobView& job);

}  // namespace nccl_diag
