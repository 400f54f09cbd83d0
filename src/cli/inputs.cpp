#include "cli/inputs.h"

#include "cli/command.h"
#include "cli/saved_step.h"

namespace nccl_diag {

Evidence read_inputs(const std::vector<std::string>& paths) {
    if (paths.size() != 1) throw Refusal("name one saved step");
    if (auto evidence = read_saved_step(paths.front())) return std::move(*evidence);
    throw Refusal(paths.front() + " is no saved step: name a folder such as nccl-diag/4211.0");
}

}  // namespace nccl_diag
