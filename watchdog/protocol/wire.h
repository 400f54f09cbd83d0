#pragma once

#include <string>
#include <string_view>

#include "protocol/messages.h"

namespace nccl_diag {

/// Fields in their listed order, without names: at 100,000 ranks the collector has no time for more.
std::string encode(const Message& message);

/// Throws ProtocolError.
Message decode(std::string_view bytes);

/// Changes with any field of any message, so that programs of different builds refuse each other.
std::uint32_t wire_version();

}  // namespace nccl_diag
