#pragma once

#include <string>
#include <vector>

#include "compare/run_summary.h"

namespace nccl_diag {

/// Adds the records that collectors have sent to syslog. False if the file holds none.
bool read_syslog_records(const std::string& path, std::vector<RunRecord>& records);

}  // namespace nccl_diag
