#pragma once

#include "compare/run_summary.h"

namespace nccl_diag {

/// The record that a collector has sent to syslog, after whatever prefix the syslog gives it or within the
/// journal's JSON. Nothing for any other line.
std::optional<RunRecord> parse_syslog_record(std::string_view line);

}  // namespace nccl_diag
