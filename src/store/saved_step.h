#pragma once

#include <functional>
#include <optional>
#include <string>

#include "evidence/step.h"

namespace nccl_diag {

/// Gives a file's content, decompressed. Throws std::runtime_error.
using ReadFile = std::function<std::string(const std::string& path)>;

/// The step saved in the folder `path`, or in the one that holds the report or evidence file `path`, with
/// what its agents saved by themselves. Nothing if there is none. Throws Refusal if it cannot be read.
std::optional<Evidence> read_saved_step(const std::string& path, const ReadFile& read);

/// Merges `other` into `step`: hosts of `nccl-diag run` that could not reach each other each save a folder of
/// their own. False if the two share no communicator, or share a task, and so are different runs.
bool join_hosts(Evidence& step, Evidence other);

}  // namespace nccl_diag
