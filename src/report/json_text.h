#pragma once

#include "evidence/verdict.h"
#include "util/json.h"

// Shared by the JSON reports, and by nothing outside this folder.

namespace nccl_diag {

using ReportJson = OrderedJson;

ReportJson verdict_json(const Verdict& verdict);

}  // namespace nccl_diag
