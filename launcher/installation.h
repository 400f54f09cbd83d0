#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <string>

namespace nccl_diag {

/// Where our files are, in an installation or a build tree.
struct Installation {
    std::string prefix;

    /// The installation to which `file` belongs, given its folder there, such as "bin".
    static Installation around(const std::string& file, const std::string& folder) {
        std::array<char, PATH_MAX> resolved{};
        std::string prefix = realpath(file.c_str(), resolved.data()) != nullptr ? resolved.data() : file;
        for (auto levels = std::count(folder.begin(), folder.end(), '/') + 2; levels > 0; --levels) {
            prefix.resize(std::min(prefix.rfind('/'), prefix.size()));
        }
        return {prefix};
    }

    std::string agent() const { return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-agent"; }
    std::string bench() const { return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-bench"; }
    std::string collector() const { return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-collector"; }
    std::string demo() const { return prefix + "/" SHARE_FOLDER "/demo"; }
    std::string entry() const { return prefix + "/" LIB_FOLDER "/nccl-diag-entry"; }
    std::string probe() const { return prefix + "/" LIB_FOLDER "/libnccl-diag-probe.so"; }
    std::string tcp_tester() const { return prefix + "/" LIBEXEC_FOLDER "/nccl-diag-tcp"; }
};

}  // namespace nccl_diag
