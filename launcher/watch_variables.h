#pragma once

#include <optional>
#include <string>

#include "env/environment.h"
#include "launcher/variables.h"

// The variables that make a task watchable.
namespace nccl_diag {

/// What the user has told NCCL, in the environment or in its config files. Ours would override the files.
struct NcclWishes {
    std::optional<std::string> debug, debug_subsystems, debug_file, profiler;

    static NcclWishes of(const env::Environment& environment);

    /// Whether the agent can have NCCL's INFO log and still give the user all that they asked for.
    bool leave_room_for_log() const;
};

/// Whether `ulimit -f` is so low that writing our log could kill the job with SIGXFSZ.
bool limits_file_size(const Variables& user);

Variables log_variables(const std::string& folder);
Variables probe_variables(const std::string& probe, const Variables& user, const NcclWishes& wishes);

inline constexpr const char* dump_pipe_variable = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE";

/// Whether we can set it, so that the agent can ask PyTorch's flight recorder.
bool may_ask_for_dump_pipes(const Variables& user);

/// Ours, each with why it is set, for the record.
env::Environment with_reasons(const Variables& ours);

}  // namespace nccl_diag
