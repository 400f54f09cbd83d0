#pragma once

#include <string>
#include <vector>

#include "evidence/comparison.h"
#include "evidence/step.h"

namespace nccl_diag {

struct Run {
    std::string name;  ///< As the user gave it.
    Evidence evidence;
    Diagnosis diagnosis;
};

/// Spells hosts as Slurm's --nodelist takes them.
using HostList = std::string (*)(const std::vector<std::string>& hosts);

/// Fills in what changed, what did not, and what could not be compared.
void find_changes(const Evidence& good, const Evidence& bad, HostList host_list, Comparison& comparison);

/// Finds where two runs diverge and what changed. It blames a change only if there is no other.
Comparison compare_runs(Run good, Run bad, HostList host_list);

}  // namespace nccl_diag
