#pragma once

#include <unistd.h>

#include <cstdlib>

#include "util/files.h"

// A sweep counts a failed test against a pair of nodes only if the test program printed this marker on both.
namespace nccl_diag {

inline constexpr const char* announce_variable = "NCCL_DIAG_ANNOUNCE";

inline std::string start_line(const std::string& node) {
    return "test started on " + node + '\n';
}

/// Writes that line to stderr, if a sweep has asked for it.
inline void announce_start() {
    const char* node = std::getenv("SLURMD_NODENAME");
    if (node != nullptr && std::getenv(announce_variable) != nullptr)
        write_all(STDERR_FILENO, start_line(node));
}

}  // namespace nccl_diag
