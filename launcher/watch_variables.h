#pragma once

#include <string>
#include <string_view>

#include "launcher/variables.h"

// The variables that make a task watchable. The entry program has this too, so it uses no library.
namespace nccl_diag {

inline constexpr std::string_view probe_file = "/libnccl-diag-probe.so";

/// The variables that load the probe at this path into each program. The probe asks for NCCL's log by itself,
/// so no variable of NCCL's is set, and a script finds them as its user left them.
Variables preload_variables(const std::string& probe, const Variables& user);

/// The variables that also make it NCCL's profiler. `configured` includes those of NCCL's config files.
Variables profiler_variables(const std::string& probe, const Variables& configured);

inline constexpr const char* dump_pipe_variable = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE";

}  // namespace nccl_diag
