#pragma once

#include <vector>

#include "diagnose/overview/rank_rows.h"

namespace nccl_diag {

/// Those with a mismatch first, then those that some ranks have fallen behind in.
std::vector<OperationTable> operation_tables(const JobView& job, const RankRows& rank_rows);

}  // namespace nccl_diag
