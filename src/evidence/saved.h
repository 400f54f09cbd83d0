#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "evidence/step.h"

namespace nccl_diag {

inline constexpr int saved_format = 1;
inline constexpr std::string_view evidence_file_name = "evidence.json";

struct UnreadableEvidence : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// JSON with a line for each task. Fields that have their default value are left out.
std::string to_saved(const Evidence& evidence);

/// Ignores fields that it does not know. Throws UnreadableEvidence.
Evidence from_saved(std::string_view text);

}  // namespace nccl_diag
