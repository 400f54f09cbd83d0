#pragma once

#include <string_view>

#include "evidence/verdict.h"

namespace nccl_diag {

/// A warning of NCCL's that names a fault of the set-up.
struct WarningMeaning {
    /// Where the fault lies. Of a disagreement, the rank that notices it may be on either side.
    enum class Seat { rank, node, between_ranks };

    std::string_view words;
    std::string_view more_words;
    Cause cause;
    Certainty certainty;
    Seat seat;
    std::string_view summary;
    std::string_view next;
};

/// Null for any other warning. Of two meanings, the one at the lower address says more.
const WarningMeaning* meaning_of_warning(std::string_view text);

}  // namespace nccl_diag
