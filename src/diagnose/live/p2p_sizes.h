#pragma once

#include "diagnose/incident.h"

namespace nccl_diag {

/// Where send or receive `number` was called; 0 if that is not known.
CallSiteId p2p_site(const Communicator& comm, int peer, bool sending, std::uint64_t number);

/// The first few pairs of ranks in which a send's size has differed from its receive's. The sender's side is
/// the first.
std::vector<Disagreement> find_p2p_mismatches(const JobView& job, const CommMembers& group);

}  // namespace nccl_diag
