#pragma once

#include <optional>
#include <string>

#include "evidence/step.h"

namespace nccl_diag {

/// The step saved in the folder `path`, or in the one that holds the report or evidence file `path`, with
/// what its agents saved by themselves. Nothing if there is none. Throws Refusal if it cannot be read.
std::optional<Evidence> read_saved_step(const std::string& path);

/// Hosts of `nccl-diag run` that never met have each named a folder. False if these are two runs.
bool join_hosts(Evidence& step, Evidence other);

}  // namespace nccl_diag
