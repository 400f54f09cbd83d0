#pragma once

#include <vector>

#include "evidence/event.h"

namespace nccl_diag {

/// Keeps the first few distinct events of each kind. True if that changed more than a count of repeats.
bool keep_event(std::vector<FaultEvent>& events, FaultEvent event);

/// Drops the retries of connections, for when init has moved on. One that still fails is logged again.
bool forget_retries(std::vector<FaultEvent>& events);

}  // namespace nccl_diag
