#pragma once

#include <string>

#include "env/finding.h"

namespace nccl_diag::env {

/// Gives a script's text as its author meant it, and adds what a shell would trip over to `findings`.
/// Throws UnreadableScript if it is not text.
std::string plain_script(std::string_view text, const std::string& path, Findings& findings);

}  // namespace nccl_diag::env
