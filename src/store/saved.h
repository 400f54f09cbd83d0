#pragma once

#include <functional>
#include <optional>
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
Evidence from_saved(std::string text);

/// Gives a file's content, decompressed. Throws std::runtime_error.
using ReadFile = std::function<std::string(const std::string& path)>;

/// The step saved in the folder `path`, or in the one that holds the report or evidence file `path`, with
/// what its agents saved by themselves. Nothing if there is none. Throws Refusal if it cannot be read.
std::optional<Evidence> read_saved_step(const std::string& path, const ReadFile& read);

/// Merges `other` into `step`: hosts of `nccl-diag run` that could not reach each other each save a folder of
/// their own. False if the two share no communicator, or share a task, and so are different runs.
bool join_hosts(Evidence& step, Evidence other);

}  // namespace nccl_diag
