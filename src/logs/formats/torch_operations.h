#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "evidence/communicator.h"

namespace nccl_diag::logs {

/// The same for the watchdog's "_ALLGATHER_BASE" and the flight recorder's "nccl:all_gather_into_tensor".
/// `elements` counts its input.
Operation torch_operation(std::string_view name, std::uint64_t elements);

/// "a send", "a receive", or empty for a collective.
std::string_view torch_p2p(std::string_view name);

std::string process_group_text(std::string_view name);

}  // namespace nccl_diag::logs
