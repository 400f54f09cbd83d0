#pragma once

#include <optional>

#include "evidence/step.h"
#include "protocol/address_file.h"

namespace nccl_diag {

/// What a running step's collector knows now. Nothing if it has gone. Throws Refusal.
std::optional<Evidence> ask_collector(const CollectorAddress& address, bool stacks);

}  // namespace nccl_diag
