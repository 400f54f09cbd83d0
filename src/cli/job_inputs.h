#pragma once

#include <functional>
#include <string>
#include <vector>

namespace nccl_diag {

/// The files of one job, or one syslog.
struct JobInputs {
    std::vector<std::string> paths;
    bool saved = false;  ///< The one path is a saved step.
};

using LeaveOut = std::function<void(const std::string& path, const std::string& why)>;

/// Sorts the files under `paths` into jobs, by their folders and names.
std::vector<JobInputs> find_jobs(const std::vector<std::string>& paths, const LeaveOut& leave_out);

}  // namespace nccl_diag
