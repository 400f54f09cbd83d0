#pragma once

#include "env/plan.h"
#include "host/facts.h"

// Joins the pure rules of src/env to this machine's files and devices.
namespace nccl_diag {

/// A program that is about to use NCCL.
struct Workload {
    env::Environment environment;
    env::Wishes wishes;
    env::Job job;
    std::string home;  ///< By the password database.
    HostReading reading;
    bool with_host = true;  ///< False to leave out all of the host but NCCL's config files.
    /// The NCCL in use and its plugins, if known. They are read only if some name is unrecognised.
    std::vector<std::string> libraries;
};

struct Preflight {
    env::Environment environment;  ///< With the config files' settings and the plan's.
    env::Plan plan;
    Findings findings;  ///< The plan's among them.
    std::optional<HostFacts> host;
};

/// Plans and validates. It forks, so it is for single-threaded programs.
Preflight run_preflight(const Workload& workload);

/// Whether some finding on these settings would differ under another release or build of NCCL.
bool release_matters(const env::Environment& environment, env::Job job);

/// Fills in the release and the file of the NCCL that this process's environment leads to, if there is one.
void find_release(Workload& workload);

}  // namespace nccl_diag
