#pragma once

#include <string>
#include <vector>

#include "compare/run_summary.h"
#include "evidence/step.h"
#include "slurm/job_account.h"

namespace nccl_diag {

/// The evidence of one job in the files and folders that a user names: a saved step, logs and dumps. "-" is
/// standard input. Says on stderr what it skips, and shows progress. Throws Refusal if nothing is read.
Evidence read_inputs(const std::vector<std::string>& paths, const std::optional<JobAccount>& account = {});

/// Sorts the files under `paths` into jobs, by their folders and names, and counts their verdicts together
/// with any syslog records. Says on stderr what it cannot read. Throws Refusal if nothing is read.
RunSummary summarise_jobs(const std::vector<std::string>& paths);

}  // namespace nccl_diag
