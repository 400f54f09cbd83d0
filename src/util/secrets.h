#pragma once

#include <string>

namespace nccl_diag {

/// A log's line or a variable's value, with "***" for each word that is named or shaped like a secret. This
/// is a guess, so a command line does not rely on it: see saved_command.h.
std::string without_secrets(std::string line);

inline bool holds_a_secret(const std::string& value) {
    return without_secrets(value) != value;
}

}  // namespace nccl_diag
