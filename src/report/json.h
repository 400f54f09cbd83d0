#pragma once

#include <string>
#include <vector>

#include "evidence/rank_status.h"
#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

inline constexpr int report_schema = 1;

/// The content of report.json.
std::string json_report(const Evidence& evidence, const Diagnosis& diagnosis);

/// The same, with where each rank is.
std::string json_status(const Evidence& evidence, const Diagnosis& diagnosis,
                        const std::vector<RankStatus>& ranks, const Details& profile = {});

}  // namespace nccl_diag
