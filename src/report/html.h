#pragma once

#include <string>

#include "evidence/overview.h"
#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// The content of report.html: one page that needs no other file and no network.
std::string html_report(const Evidence& evidence, const Diagnosis& diagnosis, const Overview& overview);

}  // namespace nccl_diag
