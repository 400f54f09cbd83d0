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

/// Says where two runs part and what changed. It blames a change only if there is no other.
Comparison compare_runs(Run good, Run bad, HostList host_list);

}  // namespace nccl_diag
