#pragma once

#include "logs/assemble/parse_state.h"

namespace nccl_diag::logs {

/// Makes the evidence, with a task for each process or rank of the last run. Moves the data out of `parsed`.
Evidence assemble(ParseState& parsed);

}  // namespace nccl_diag::logs
