#pragma once

#include <vector>

#include "diagnose/overview/seating.h"

namespace nccl_diag {

std::vector<WaitRow> wait_rows(const Scene& scene, const Seating& seating, const Verdict& verdict);

/// Those with a mismatch first, then those that some ranks have fallen behind in.
std::vector<OperationTable> operation_tables(const Scene& scene, const Seating& seating);

}  // namespace nccl_diag
