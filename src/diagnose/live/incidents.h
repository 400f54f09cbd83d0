#pragma once

#include <optional>

#include "diagnose/incident.h"
#include "diagnose/live/stalls.h"

namespace nccl_diag {

// The live front end: makes an incident of a stall or a failure, and has the rules judge it.

Verdict judge_stall(const JobView& job, const Stall& stall);

/// For a step that has ended without a stall. Nothing if no rank brought it down and NCCL failed none.
std::optional<Verdict> judge_failure(const JobView& job);

/// Any fault of a GPU or an adapter since the step began, whether or not it has held the job up.
std::optional<Verdict> judge_devices(const JobView& job);

Verdict judge_disagreement(const JobView& job, Disagreement disagreement);

/// For a job that has no stall, and yet stands still.
std::optional<Verdict> judge_still_job(const JobView& job);

}  // namespace nccl_diag
