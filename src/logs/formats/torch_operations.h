#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "evidence/subject.h"

namespace nccl_diag::logs {

/// The same for the watchdog's "_ALLGATHER_BASE" and the flight recorder's "nccl:all_gather_into_tensor".
/// `elements` counts its input.
Operation torch_operation(std::string_view name, std::uint64_t elements);

/// A send, a receive or a collective.
SiteKind torch_site(std::string_view name);

std::string process_group_text(std::string_view name);

}  // namespace nccl_diag::logs
