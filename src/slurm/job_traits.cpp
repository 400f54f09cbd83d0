#include "slurm/job_traits.h"

#include <algorithm>

#include "slurm/client.h"
#include "slurm/hostlist.h"
#include "util/strings.h"

namespace nccl_diag {

std::optional<JobTraits> job_traits(const std::string& job) {
    // Allocated GPUs are listed only where they are accounted for, so the requests count too.
    const CommandResult listed = run_slurm({"squeue", "--noheader", "--jobs=" + job,
                                            "--Format=JobID:|,Partition:|,Account:|,tres-alloc:;,tres-per-"
                                            "job:;,tres-per-node:;,tres-per-socket:;,tres-per-task:"});
    for (const auto& row : table_rows(listed.output, 4)) {
        if (row[0] == job) return JobTraits{row[1], row[2] == "(null)" ? "" : row[2], has(row[3], "gpu")};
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
        Strings features = split(row[0], ",");
        std::erase_if(features,
                      [&](auto& feature) { return shared && std::ranges::count(*shared, feature) == 0; });
        shared = std::move(features);
    }
    return shared;
}

}  // namespace nccl_diag
