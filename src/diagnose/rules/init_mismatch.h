#pragma once

#include <optional>

#include "diagnose/job_view.h"

namespace nccl_diag::rules {

/// The verdict on a communicator whose ranks passed different sizes to init, or the same rank.
std::optional<Verdict> init_mismatch_in(const JobView& job, const CommMembers& group);

}  // namespace nccl_diag::rules
