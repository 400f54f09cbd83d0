#pragma once

#include "env/environment.h"

namespace nccl_diag::env {

/// These carry the site's variables and our own, as packed() gives them, from the launcher to the agent.
inline constexpr const char* site_variable = "NCCL_DIAG_SITE_DEFAULTS";
inline constexpr const char* ours_variable = "NCCL_DIAG_ADDED";

/// One of these ends the agent's answer to a task that waits, after the packed variables to add.
inline constexpr const char* run_mark = "\nrun";
inline constexpr const char* refusal_mark = "\nrefused";

/// Text that can stand in an environment variable or cross a pipe.
std::string packed(const Environment& environment);
/// Stops at the first entry that is not whole.
Environment unpacked(std::string_view text);

}  // namespace nccl_diag::env
