#pragma once

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "report/pseudonyms.h"

namespace nccl_diag {

/// Whoever asks for a report has most likely run the job, and from this host.
inline void learn_own_names(Pseudonyms& names) {
    if (const passwd* user = getpwuid(getuid())) names.add_user(user->pw_name);
    std::array<char, 256> host{};
    if (gethostname(host.data(), host.size() - 1) == 0) names.add_host(host.data());
}

}  // namespace nccl_diag
