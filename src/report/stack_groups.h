#pragma once

#include <string>
#include <vector>

#include "evidence/roster.h"

namespace nccl_diag {

/// Ranks that are at the same place in their code.
struct StackGroup {
    std::string path;
    std::vector<int> ranks;  ///< Job-wide, of those that have one.
    std::size_t size = 0;
};

/// The process's stacks; null if it has none, or has moved on since they were taken.
const Stacks* stacks_to_show(const RankProcess& proc);

/// Of the ranks whose stacks show where they are now: the largest group first, the outliers last.
std::vector<StackGroup> stack_groups(const Evidence& evidence);

/// Why stacks or some of their frames are missing, each reason once.
std::vector<std::string> stack_problems(const Evidence& evidence);

}  // namespace nccl_diag
