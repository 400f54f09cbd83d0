#pragma once

#include "health/env_check.h"

namespace nccl_diag {

std::string findings_text(const env::Findings& findings, env::Severity min_severity);
std::string env_text(const EnvAnswer& answer);
std::string env_json(const EnvAnswer& answer);
/// What `env --export` writes on stderr.
std::string env_export_notes(const EnvAnswer& answer);

}  // namespace nccl_diag
