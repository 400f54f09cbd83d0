#pragma once

#include "evidence/overview.h"
#include "evidence/rank_status.h"
#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

Overview overview_of(const Evidence& evidence, const Diagnosis& diagnosis);

/// Every rank of the step, in order.
std::vector<RankStatus> rank_status(const Evidence& evidence);

/// The kinds of evidence that there are for any rank: "wrappers", "profiler", "logs" and "stacks".
std::vector<std::string> sources_of(const Evidence& evidence);

}  // namespace nccl_diag
