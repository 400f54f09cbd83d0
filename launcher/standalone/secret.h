#pragma once

#include <string>

#include "launcher/variables.h"

namespace nccl_diag {

inline constexpr const char* secret_variable = "NCCL_DIAG_SECRET";

/// In seconds. A home folder or a user database that hangs may delay the command by no more.
inline constexpr long home_timeout = 5;

/// By the password database; empty if that does not say.
std::string account_home();

/// What the user's hosts share: that variable, or else a file in ~/.nccl-diag, made at first use.
/// Throws std::runtime_error.
std::string shared_secret(const Variables& variables);

}  // namespace nccl_diag
