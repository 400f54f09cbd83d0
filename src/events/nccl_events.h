#pragma once

#include <optional>
#include <vector>

#include <optional>
#include <vector>
#include "events/gpu_errors.h"
#include "evidence/event.h"

namespace nccl_diag {

/// `none` for a warning that is not about a GPU, whatever its words.
GpuError gpu_error_in_warning(std::string_view message);

/// Every warning is an event, and so is a connection that NCCL is still retrying.
std::optional<Event> event_of(std::string_view message, bool warning, Moment now);

/// Keeps the first few distinct events of each kind. Repeats are counted, and are not reported as a change.
bool keep_event(std::vector<Event>& events, Event event);

/// Drops the retries of connections, for when init has moved on. One that still fails is logged again.
bool forget_retries(std::vector<Event>& events);

}  // namespace nccl_diag
