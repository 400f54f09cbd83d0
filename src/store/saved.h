#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "evidence/step.h"

namespace nccl_diag {

inline constexpr int saved_format = 1;
inline constexpr std::string_view evidence_file_name = "evidence.json";
/// What a large step has instead.
inline constexpr std::string_view packed_evidence_file_name = "evidence.json.zst";

inline bool is_evidence_file(std::string_view name) {
    return name == evidence_file_name || name == packed_evidence_file_name;
}

struct UnreadableEvidence : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// JSON with a line for each task. Fields that have their default value are left out. Frames that
/// threads share are spelt out once; later `"frames"` is the number of that list in the file, from 0.
std::string to_saved(const Evidence& evidence);
/// The same, piece by piece.
void write_saved(const Evidence& evidence, const std::function<void(std::string_view)>& out);

/// Ignores fields that it does not know. Throws UnreadableEvidence.
Evidence from_saved(std::string_view text);

}  // namespace nccl_diag
