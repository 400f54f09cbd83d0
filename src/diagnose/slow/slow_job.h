#pragma once

#include <optional>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// The `straggler` or `slowdown` finding for the job's latest slowdown or, without one, for its latest
/// profile.
std::optional<Verdict> judge_speed(const JobView& job);

/// Where a step's time goes, by the latest profile. Empty without one.
Details profile_details(const JobView& job);

}  // namespace nccl_diag
