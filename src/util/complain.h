#pragma once

#include <unistd.h>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {

/// One line on stderr, after the program's name.
inline void complain(const std::string& line) {
    write_all(STDERR_FILENO, "nccl-diag: " + printable(line) + '\n');
}

}  // namespace nccl_diag
