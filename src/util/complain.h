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

// The plugin can reach `nccl-diag doctor` only through srun's stderr, so both sides share these two phrases.
inline constexpr const char* site_problem_phrase = "will end no step until";
inline constexpr const char* not_watched_phrase = " is not watched: ";

/// One line on stderr, after the program's name.
inline void complain(const std::string& line) {
    write_all(STDERR_FILENO, "nccl-diag: " + printable(line) + '\n');
}

}  // namespace nccl_diag
