#pragma once

#include <string>

namespace nccl_diag {

/// Where our files are, in an installation or a build tree.
struct Installation {
    std::string prefix;

    /// The installation to which `file` belongs, given its folder there, such as "bin".
    static Installation around(const std::string& file, const std::string& folder);

    std::string agent() const;
    std::string bench() const;
    std::string collector() const;
    std::string entry() const;
    std::string probe() const;
    std::string tcp_tester() const;
};

}  // namespace nccl_diag
