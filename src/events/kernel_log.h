#pragma once

#include <optional>
#include <string_view>

#include "evidence/event.h"

namespace nccl_diag {

/// A fault of a GPU, its driver or an RDMA adapter, in a line of /dev/kmsg, dmesg or syslog. Nothing for
/// the Xids that a program can cause, such as a bad address. The caller sets the event's time.
std::optional<FaultEvent> parse_kernel_line(std::string_view line);

}  // namespace nccl_diag
