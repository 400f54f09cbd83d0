#pragma once

#include <optional>

#include "diagnose/incident.h"

namespace nccl_diag {

struct Mismatch {
    Disagreement disagreement;
    std::uint64_t seen_at = 0;  ///< The count at which digests differ.
    bool settled = false;       ///< Every history that can come has come.
    ProcRefs to_ask;            ///< In a large step, one rank of each side whose history has not come.
    bool decided = false;       ///< Enough ranks have come that far to say who is at fault.
};

/// Compares the collectives that the ranks of a communicator have issued.
std::optional<Mismatch> find_mismatch(const JobView& job, const CommMembers& group);

}  // namespace nccl_diag
