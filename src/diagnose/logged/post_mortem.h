#pragma once

#include "diagnose/job_view.h"

namespace nccl_diag {

// The log front end: makes an incident of logs and dumps, and has the rules judge it.

/// For evidence that was made from logs and dumps alone.
Diagnosis post_mortem(const JobView& job);

/// Adds to a watched step's diagnosis what logs and dumps show. They decide only where it knew just the
/// place.
void add_log_evidence(const JobView& job, Diagnosis& diagnosis);

}  // namespace nccl_diag
