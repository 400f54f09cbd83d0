#include "launcher/installation.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace nccl_diag {

Installation Installation::around(const std::string& file, const std::string& folder) {
    std::array<char, PATH_MAX> resolved{};
    std::string prefix = realpath(file.c_str(), resolved.data()) != nullptr ? resolved.data() : file;
    for (auto levels = std::count(folder.begin(), folder.end(), '/') + 2; levels > 0; --levels) {
        prefix.resize(std::min(prefix.rfind('/'), prefix.size()));
    }
    return {prefix};
}

std::string Installation::agent() const {
    return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-agent";
}

std::string Installation::bench() const {
    return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-bench";
}

std::string Installation::collector() const {
    return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-collector";
}

std::string Installation::entry() const {
    return prefix + "/" LIB_FOLDER "/nccl-diag-entry";
}

std::string Installation::probe() const {
    return prefix + "/" LIB_FOLDER "/libnccl-diag-probe.so";
}

std::string Installation::tcp_tester() const {
    return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-tcp";
}

}  // namespace nccl_diag
