#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "launcher/variables.h"
#include "util/descriptor.h"

namespace nccl_diag {

enum class SpawnAs {
    /// A child of the caller's parent, which the caller's wait() never returns. Keeps stdout, and starts with
    /// every signal blocked.
    sibling,
    /// The same, but a child of init, for a parent that must have no children besides its tasks.
    orphan,
    /// A child in a session of its own, out of reach of the terminal's signals. Has no stdout.
    detached_child,
};

constexpr int first_passed_descriptor = 3;

/// Executes argv[0] with stderr, no stdin, `descriptors` renumbered from first_passed_descriptor, and no
/// others. Throws std::system_error unless it was executed.
pid_t spawn_program(const std::vector<std::string>& argv, const Variables& environment,
                    const std::vector<int>& descriptors, SpawnAs spawn_as);

/// Two connected Unix stream sockets. Throws std::system_error.
std::pair<Descriptor, Descriptor> socket_pair();

/// Twice as many hexadecimal digits as `bytes`, fit for a secret. Throws std::system_error.
std::string random_hex(std::size_t bytes);

/// Throws std::system_error for errno.
[[noreturn]] void throw_system_error(const std::string& what);

}  // namespace nccl_diag
