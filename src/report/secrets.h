#pragma once

#include <string>
#include <vector>

namespace nccl_diag {

/// A command line with "***" for each value that its name or its look gives away as a secret.
std::vector<std::string> without_secrets(std::vector<std::string> words);

/// The same for a line of a log.
std::string without_secrets(std::string line);

}  // namespace nccl_diag
