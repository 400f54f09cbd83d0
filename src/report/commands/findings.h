#pragma once

#include "evidence/finding.h"
#include "util/json.h"

namespace nccl_diag {

/// A health command's output, on one line: "schema", "findings", and then the command's own `members`.
std::string health_json(const Findings& findings, const OrderedJson& members);

/// Each after an empty line.
std::string health_findings_text(const Findings& findings);

/// A page that runs no script and loads nothing. `body` is markup.
std::string plain_page(const std::string& title, const std::string& body);

}  // namespace nccl_diag
