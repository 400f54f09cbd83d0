#pragma once

#include "logs/assemble/parse_state.h"

namespace nccl_diag::logs {

/// A task for each process or rank of the last run, and the testimony. Empties the casebook.
Evidence assemble(ParseState& parsed);

}  // namespace nccl_diag::logs
