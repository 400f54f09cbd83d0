#pragma once

#include "probe/session.h"

namespace nccl_diag::probe {

/// Copies the variables that matter into the ledger. NCCL's config files and plugins add theirs with setenv
/// during init, so this is repeated until one has succeeded; NCCL has read them by then. Needs the lock.
void record_environment(Session& session);

}  // namespace nccl_diag::probe
