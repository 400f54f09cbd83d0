#pragma once

#include "compare/run_summary.h"

namespace nccl_diag {

/// Sorts the files under `paths` into jobs, by their folders and names, and counts their verdicts together
/// with any syslog records. Says on stderr what it cannot read. Throws Refusal if nothing is read.
RunSummary summarise_jobs(const std::vector<std::string>& paths);

}  // namespace nccl_diag
