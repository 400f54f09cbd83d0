#pragma once

#include "env/validate.h"

namespace nccl_diag::env {

/// What is asked for, beyond the user's own variables.
struct Wishes {
    std::string net;   ///< "auto", "ib", "ethernet", "socket", "nvlink", "pcie" or "shm"; empty for none.
    std::string tune;  ///< "conservative", "balanced" or "aggressive"; empty for none.
    Environment site;  ///< The site's defaults for this step.
};

struct Plan {
    Environment additions;  ///< None of them is in the user's environment or config files.
    Findings findings;
    bool refused = false;  ///< The transport asked for cannot carry this job.
};

/// The user's settings come first, then a named preset's, the site's, and those of net=auto.
/// With no `host`, the hardware that a preset needs is assumed to be there.
Plan make_plan(const Environment& user, const Wishes& wishes, const Job& job, const HostFacts* host);

/// The environment that the workload will have.
Environment with_plan(Environment user, const Plan& plan);

/// Lines that a POSIX shell can `eval`.
std::string export_lines(const Plan& plan);

/// The heading under which a variable is listed, such as "InfiniBand and RoCE".
std::string_view group_of(std::string_view name);

/// Whether `variable` is one that tune=`tune` sets.
bool is_set_by_tune(const std::string& tune, const std::string& variable);

Finding tune_without_nvlink(std::string_view tune);

}  // namespace nccl_diag::env
