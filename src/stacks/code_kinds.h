#pragma once

#include <string_view>

#include "evidence/frames.h"

namespace nccl_diag {

/// Its function's name without the class or the enclosing function, which py-spy may put before it.
std::string_view bare_function(const Frame& frame);

/// What a library's frame does, by its file and its function.
CodeKind code_kind(const Frame& frame);

}  // namespace nccl_diag
