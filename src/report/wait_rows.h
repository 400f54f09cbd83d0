#pragma once

#include "diagnose/overview/rank_rows.h"

namespace nccl_diag {

/// Who waits for whom, for the page to draw.
std::vector<WaitRow> wait_rows(const JobView& job, const RankRows& rank_rows, const Verdict& verdict);

}  // namespace nccl_diag
