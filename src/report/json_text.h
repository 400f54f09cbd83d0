#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "evidence/verdict.h"

// Shared by the JSON reports, and by nothing outside this folder.

namespace nccl_diag {

using ReportJson = nlohmann::ordered_json;

ReportJson verdict_json(const Verdict& verdict);

/// ASCII only, whatever bytes its strings hold.
std::string json_text(const ReportJson& json);

}  // namespace nccl_diag
