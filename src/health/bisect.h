#pragma once

#include <functional>
#include <map>

#include "evidence/finding.h"

// Which of NCCL's switches makes a failing job work.
namespace nccl_diag::health {

struct Switch {
    std::string name;
    std::string variable;
    std::string value;  ///< Empty to unset it.
    std::string points_to;

    std::string setting() const { return value.empty() ? "unset " + variable : variable + '=' + value; }
};

/// Those named in `only`, or all, that would change something in `environment`. Throws std::invalid_argument.
std::vector<Switch> switches_to_try(const std::string& only, const std::string& interface,
                                    const std::map<std::string, std::string>& environment);

struct TrialCounts {
    int runs = 0, failures = 0;
};

struct Bisection {
    TrialCounts unchanged;
    std::vector<TrialCounts> changed;  ///< For each switch.
    Findings findings;
};

/// Pure. `passes` runs the job with one switch changed, or with none for null.
Bisection bisect(const std::vector<Switch>& switches, int max_trials,
                 const std::function<bool(const Switch*)>& passes);

struct BisectOptions {
    std::vector<std::string> command;
    std::string dir = "nccl-diag/bisections";
    double hang_timeout = 0, trial_timeout = 0;
    int max_trials = 40;
};

struct BisectTrial {
    std::string name;  ///< Of its switch, or "unchanged".
    bool passed = false;
    std::string result, log;
};

struct BisectRun {
    Bisection found;
    std::vector<BisectTrial> trials;
    std::string folder;
};

/// The job's command with one switch changed, or with none for null. Its steps save under `dir`.
std::vector<std::string> trial_command(const BisectOptions& options, const Switch* change,
                                       const std::string& dir);

/// Bisects by running the job, with progress on stderr. Throws Refusal.
BisectRun run_bisection(const std::vector<Switch>& switches, const BisectOptions& options);

}  // namespace nccl_diag::health
