#pragma once

#include "diagnose/incident.h"

namespace nccl_diag {

/// The first few pairs of ranks in which a send's size has differed from its receive's. The sender's side is
/// the first.
std::vector<Disagreement> find_p2p_mismatches(const JobView& job, const CommMembers& group);

}  // namespace nccl_diag
