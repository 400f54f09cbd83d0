#pragma once

#include "logs/casebook.h"

namespace nccl_diag::logs {

/// A task for each process or rank of the last run, and the testimony. Empties the casebook.
Evidence assemble(Casebook& book);

}  // namespace nccl_diag::logs
