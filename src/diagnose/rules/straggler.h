#pragma once

#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag::rules {

/// The ranks that keep arriving last. This is no stall, so the live front end asks at every turn.
std::vector<Verdict> stragglers(const JobView& job);

}  // namespace nccl_diag::rules
