#pragma once

#include <functional>
#include <map>

#include "present/findings.h"

// Which of NCCL's switches makes a failing job work. Pure: the caller runs each trial.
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

struct Tally {
    int runs = 0, failures = 0;
};

struct Bisection {
    Tally unchanged;
    std::vector<Tally> changed;  ///< For each switch.
    HealthFindings findings;
};

/// `passes` runs the job with one switch changed, or with none for null.
Bisection bisect(const std::vector<Switch>& switches, int most_trials,
                 const std::function<bool(const Switch*)>& passes);

}  // namespace nccl_diag::health
