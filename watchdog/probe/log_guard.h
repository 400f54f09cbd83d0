#pragma once

namespace nccl_diag::probe {

/// Takes back the launcher's NCCL_DEBUG and NCCL_DEBUG_FILE where the job has since made them harmful: past
/// `ulimit -f` a write kills the process, and if NCCL cannot make its file it prints our log on stdout.
void drop_harmful_log();

}  // namespace nccl_diag::probe
