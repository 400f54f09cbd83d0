#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

/// Asks cuda-gdb for the kernels that a process's GPUs run now. The process is stopped for about a second.
/// Empty if there is no cuda-gdb or it fails. It looks for files and waits: call it in a Child.
std::vector<std::string> running_kernels(int pid, Seconds timeout);

/// The names in the answer to `info cuda kernels`.
std::vector<std::string> parse_kernel_table(std::string_view output);

}  // namespace nccl_diag
