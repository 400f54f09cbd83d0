#pragma once

#include "logs/formats/job_log.h"

namespace nccl_diag::logs {

/// Does what split_lines(source, log) does, several times faster. Returns how many lines `log` was spared.
std::uint64_t read_lines_fast(ByteSource& source, JobLog& log);

}  // namespace nccl_diag::logs
