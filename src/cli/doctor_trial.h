#pragma once

#include "health/doctor.h"

namespace nccl_diag {

struct TrialRequest {
    bool local = false;
    std::vector<std::string> srun_options;
    bool nodes_chosen = false;
    double wait = 0;      ///< For every task to have started.
    double patience = 0;  ///< Then, for the agents to reach the collector.
};

/// Runs a short watched step, in the way that a job would be watched here, and tells what it saw.
health::Examination examine_by_trial(const TrialRequest& request);

}  // namespace nccl_diag
