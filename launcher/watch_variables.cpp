#include "launcher/watch_variables.h"

#include <unistd.h>

#include "util/files.h"

namespace nccl_diag {

bool may_ask_for_dump_pipes(const Variables& user) {
    // PyTorch ends the job if it cannot make its pipe.
    return !user.contains(dump_pipe_variable) && access("/dev/shm", W_OK) == 0 && has_room("/dev/shm", 0);
}

env::Environment with_reasons(const Variables& ours) {
    const Variables reasons{
        {"ASAN_OPTIONS", "lets AddressSanitizer start behind the probe"},
        {"LD_PRELOAD", "the probe sees NCCL's calls"},
        {"NCCL_ALLGATHERV_ENABLE", "keeps NCCL's count of the GPU's progress right, for probe=gpu"},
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
