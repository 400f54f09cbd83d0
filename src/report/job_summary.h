#pragma once

#include <string>

#include "diagnose/diagnose.h"

namespace nccl_diag {

/// `pending` are the stalls that are too young to be reported.
JobSummary summary_of_job(const Evidence& evidence, const Diagnosis& diagnosis,
                          const std::vector<Verdict>& pending = {});

/// The training step, its time and the nodes' lags. Empty for a job without steps.
std::string pace_text(const JobSummary& summary);

/// One screen of `status --watch`.
std::string watch_text(const JobSummary& summary);
/// The same on one line.
std::string watch_json(const JobSummary& summary);

}  // namespace nccl_diag
