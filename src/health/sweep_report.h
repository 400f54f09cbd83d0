#pragma once

#include "health/sweep.h"

// All that is shown of a sweep comes from its saved form.
namespace nccl_diag::health {

/// `last` is the saved form of the sweep before, or null. `method` says what was measured, and rates are
/// compared only if that was the same.
Document sweep_document(const Sweep& sweep, const std::string& method, const Document& last);

/// The table of nodes, and what has changed.
std::string sweep_text(const Document& saved);

/// The heat map.
std::string sweep_page(const Document& saved);

}  // namespace nccl_diag::health
