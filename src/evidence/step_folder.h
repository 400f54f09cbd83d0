#pragma once

#include <string>

namespace nccl_diag {

/// Creates DIR/STEP, private to its owner, and returns its path. Throws std::system_error.
std::string make_step_folder(const std::string& dir, const std::string& step);

}  // namespace nccl_diag
