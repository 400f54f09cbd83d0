#pragma once

#include <unistd.h>

#include <stdexcept>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {

/// Bad usage or unreadable input. `nccl-diag` prints its message and exits with status 2.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Writes to stdout. Throws Refusal if it cannot.
inline void print(const std::string& text) {
    if (!write_all(STDOUT_FILENO, text))
        throw Refusal(std::string("cannot write the output: ") + std::strerror(errno));
}

// The plugin can reach `nccl-diag doctor` only through srun's stderr, so two of its messages end in an id.
inline constexpr const char* bad_site_file_id = "  [bad-site-file]";
inline constexpr const char* not_watched_id = "  [not-watched]";

/// One line on stderr, after the program's name.
inline void complain(const std::string& line) {
    write_all(STDERR_FILENO, "nccl-diag: " + printable(line) + '\n');
}

}  // namespace nccl_diag
