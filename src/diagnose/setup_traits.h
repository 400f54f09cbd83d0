#pragma once

#include <map>
#include <string>
#include <utility>

#include "evidence/comparison.h"
#include "evidence/roster.h"

namespace nccl_diag {

using TraitName = std::pair<Aspect, std::string>;

/// A rank's settings, versions, transports and topology, as far as they are known. Settings that name one
/// run's files or ports are left out.
std::map<TraitName, std::string> setup_traits(const RankProcess& proc);

/// Whether ranks of one healthy job differ in it, as in the GPU that each has.
bool is_each_ranks_own(const TraitName& name);

/// Whether all the rank's settings were recorded, and not only those that NCCL logged.
bool has_all_settings(const RankProcess& proc);

/// Whether `variable` would be among its traits if it were set. NCCL logs a variable only when it reads it.
bool would_show(const RankProcess& proc, const std::string& variable);

}  // namespace nccl_diag
