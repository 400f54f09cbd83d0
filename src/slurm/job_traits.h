#pragma once

#include <optional>
#include <string>
#include <vector>

namespace nccl_diag {

struct JobTraits {
    std::string partition;
    std::string account;
    bool has_gpus = false;
};

/// Nothing if Slurm does not say.
std::optional<JobTraits> job_traits(const std::string& job);

/// The active features that all of these nodes have. Nothing if Slurm does not say.
std::optional<std::vector<std::string>> shared_features(const std::vector<std::string>& nodes);

}  // namespace nccl_diag
