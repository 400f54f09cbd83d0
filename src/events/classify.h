#pragma once

#include <optional>
#include <string_view>

#include "evidence/event.h"

// The one place that says what a warning of NCCL's or an error of a GPU means, for the agent and the log
// reader.
namespace nccl_diag {

/// Every warning is an event, and so is a connection that NCCL is still retrying, which it logs as INFO.
/// The caller says when and where the message appeared.
std::optional<FaultEvent> classify_nccl_message(std::string_view message, bool is_warning = true,
                                                std::string_view source = {});

/// An event of NCCL's as an agent sent or saved it, with all that today's table makes of its text.
FaultEvent reclassified(const FaultEvent& event);

/// `text` is a line, or the description or name of an error of CUDA's, HIP's or a GPU driver's. The event's
/// kind is gpu_error, gpu_unclear, gpu_full, or for any other text cuda_failed.
FaultEvent classify_gpu_error(std::string_view text);

}  // namespace nccl_diag
