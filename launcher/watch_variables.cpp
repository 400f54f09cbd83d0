#include "launcher/watch_variables.h"

#include <sys/resource.h>
#include <unistd.h>

#include "posix/files.h"

namespace nccl_diag {

NcclWishes NcclWishes::of(const env::Environment& environment) {
    return {.debug = env::value_of(environment, "NCCL_DEBUG"),
            .debug_subsystems = env::value_of(environment, "NCCL_DEBUG_SUBSYS"),
            .debug_file = env::value_of(environment, "NCCL_DEBUG_FILE"),
            .profiler = env::value_of(environment, "NCCL_PROFILER_PLUGIN")};
}

bool limits_file_size(const Variables& user) {
    constexpr unsigned ample = 1U << 30;
    rlimit own{};
    // Slurm applies the limits that it propagates only after the plugin has run.
    return variable_number(user, "SLURM_RLIMIT_FSIZE").value_or(ample) < ample ||
           (getrlimit(RLIMIT_FSIZE, &own) == 0 && own.rlim_cur < ample);
}

bool may_ask_for_dump_pipes(const Variables& user) {
    // PyTorch ends the job if it cannot make its pipe.
    return !user.contains(dump_pipe_variable) && access("/dev/shm", W_OK) == 0 && has_room("/dev/shm", 0);
}

env::Environment with_reasons(const Variables& ours) {
    const Variables reasons{
        {"ASAN_OPTIONS", "lets AddressSanitizer start behind the probe"},
        {"LD_PRELOAD", "the probe sees NCCL's calls"},
        {"NCCL_DEBUG", "the log shows init's stages; what your own level would print is passed on"},
        {"NCCL_DEBUG_FILE", "keeps that log out of the job's output"},
        {"NCCL_PROFILER_PLUGIN", "the probe sees the GPU start and finish operations"},
        {dump_pipe_variable, "lets the agent ask PyTorch's flight recorder"}};
    env::Environment described;
    for (const auto& [name, value] : ours) {
        if (name.starts_with("NCCL_DIAG")) continue;
        described[name] = {value, SetBy::nccl_diag, "",
                           reasons.contains(name) ? reasons.at(name) : "ranks=torch"};
    }
    return described;
}

}  // namespace nccl_diag
