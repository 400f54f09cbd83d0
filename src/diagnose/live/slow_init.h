#pragma once

#include <optional>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// A note on an init that has finished but took long, with the stage that took most of it.
std::optional<SetupFinding> slow_init(const JobView& job);

}  // namespace nccl_diag
