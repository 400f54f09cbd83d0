#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/standalone/rendezvous.h"

// What other launchers' command lines tell of a job.
namespace nccl_diag {

/// Whether the command is torchrun, accelerate or deepspeed, which give their own workers their ranks.
bool is_launcher(const std::vector<std::string>& command);

/// This host's place among several, if the command is a torchrun whose options give all of it.
std::optional<LayoutArguments> torchrun_layout(const std::vector<std::string>& command);

/// "HOST:PORT" of MPICH's mpirun, if its proxy is above this process; else empty. It names the job.
std::string hydra_address(unsigned pid, const std::string& root = "");

}  // namespace nccl_diag
