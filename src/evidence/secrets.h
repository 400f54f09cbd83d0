#pragma once

#include <string>
#include <vector>

namespace nccl_diag {

/// A command line with "***" for each value that its name or its look gives away as a secret.
std::vector<std::string> without_secrets(std::vector<std::string> words);

/// The same for a line of a log.
std::string without_secrets(std::string line);

inline bool holds_a_secret(const std::string& value) {
    return without_secrets(value) != value;
}

}  // namespace nccl_diag
