#pragma once

#include <string>

#include "evidence/stack.h"

namespace nccl_diag {

/// The stacks of all of a process's threads, taken without making any of its calls fail. It aims to be done
/// within `allowed`, but files and drivers can block it: call it in a Child.
Stacks capture_stacks(int pid, Seconds allowed);

/// Why the kernel under ROOT refuses to let a process be traced, and the remedy.
std::string why_tracing_is_forbidden(const std::string& root = {});

}  // namespace nccl_diag
