#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// The nodes that it ran on, sorted and each once.
std::vector<std::string> hosts_in(const Evidence& evidence);

/// The words as they would be typed in a shell.
std::string command_text(const std::vector<std::string>& words);

/// "3f9c1d2e4b5a with uncommitted edits 77aa01c3"; empty if the commit is not known.
std::string commit_text(const Launch& launch);

}  // namespace nccl_diag
