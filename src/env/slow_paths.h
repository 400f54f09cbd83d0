#pragma once

#include "env/environment.h"
#include "evidence/host.h"
#include "evidence/process.h"

namespace nccl_diag::env {

/// Where the links that a rank has made are slower than its node offers, unless the environment asks for it.
Findings find_slow_paths(const LogFacts& log, const Environment& environment, const HostFacts& host);

}  // namespace nccl_diag::env
