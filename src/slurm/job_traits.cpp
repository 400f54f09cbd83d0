#include "slurm/job_traits.h"

#include <algorithm>
#include <sstream>

#include "slurm/client.h"
#include "slurm/hostlist.h"

namespace nccl_diag {

std::optional<JobTraits> job_traits(const std::string& job) {
    // Allocated GPUs are listed only where they are accounted for, so the requests count too.
    const CommandResult listed = run_slurm({"squeue", "--noheader", "--jobs=" + job,
                                            "--Format=JobID:|,Partition:|,Account:|,tres-alloc:;,tres-per-"
                                            "job:;,tres-per-node:;,tres-per-socket:;,tres-per-task:"});
    for (const auto& row : table_rows(listed.output, 4)) {
        if (row[0] == job)
            return JobTraits{row[1], row[2] == "(null)" ? "" : row[2],
                             row[3].find("gpu") != std::string::npos};
    }
    return std::nullopt;
}

std::optional<std::vector<std::string>> shared_features(const std::vector<std::string>& nodes) {
    if (nodes.empty()) return std::nullopt;
    // One line for each distinct set of features.
    const CommandResult listed =
        run_slurm({"sinfo", "--noheader", "--all", "--nodes=" + compress_hostlist(nodes), "--format=%b"});
    std::optional<std::vector<std::string>> shared;
    for (const auto& row : table_rows(listed.output, 1)) {
        if (row[0].empty()) continue;
        std::vector<std::string> features;
        std::istringstream list(row[0]);
        for (std::string feature; std::getline(list, feature, ',');) {
            if (!shared || std::ranges::count(*shared, feature) != 0) features.push_back(feature);
        }
        shared = std::move(features);
    }
    return shared;
}

}  // namespace nccl_diag
