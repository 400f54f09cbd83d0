#pragma once

#include "diagnose/incident.h"

namespace nccl_diag {

/// Where the communicator was made, or nothing for PyTorch's default group, whose name says enough.
std::string made_at(const JobView& job, const CommMember& member);

/// Adds where each side of a disagreement on a collective has called it, and where they diverged before that.
void add_call_sites(const JobView& job, const CommMembers& group, Disagreement& disagreement);

/// Singles out a culprit in each tie, where the other disagreements or the rest of the job show one.
void settle_ties(const JobView& job, std::span<Disagreement* const> disagreements);

}  // namespace nccl_diag
