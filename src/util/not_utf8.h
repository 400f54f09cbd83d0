#pragma once

#include <string>

namespace nccl_diag {

/// What every reader says of a file that is not UTF-8 text, after the file's name or "it".
inline std::string not_utf8_message() {
    return "is binary or UTF-16; save it as UTF-8 text";
}

}  // namespace nccl_diag
