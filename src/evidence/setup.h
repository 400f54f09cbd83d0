#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/finding.h"
#include "evidence/verdict.h"

namespace nccl_diag {

enum class SetBy { user, config_file, site, preset, nccl_diag };

struct LaunchVariable {
    std::string name;
    std::string value;
    std::optional<SetBy> set_by;  ///< Always there: optional, so that the saved form spells out "user" too.
    std::string place;
    std::string reason;

    bool operator==(const LaunchVariable&) const = default;
};

/// The checks, made again for a process that uses NCCL, on what it really has.
struct ProcessSetup {
    int pid = 0;
    /// What NCCL reads besides the process's `environment`: its config files, and all of it without a probe.
    std::map<std::string, std::string> unrecorded;
    std::vector<Finding> findings;
    std::vector<Finding> slow_paths;

    bool operator==(const ProcessSetup&) const = default;
};

/// What a task started with, and what its agent found amiss.
struct Setup {
    std::vector<LaunchVariable> variables;  ///< Kept for the first task of each node.
    std::vector<Finding> findings;          ///< At launch.
    bool checked = false;                   ///< False with env=off.
    bool refused = false;                   ///< The task was not run, for an error among the findings.
    /// Equal for tasks that share a loopback interface, as several of Slurm's nodes on one machine do.
    std::string network_id;
    std::vector<ProcessSetup> processes;

    bool operator==(const Setup&) const = default;
};

}  // namespace nccl_diag
