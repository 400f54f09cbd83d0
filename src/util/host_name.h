#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <string>

namespace nccl_diag {

inline std::string this_host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), name.size());
    return name.data();
}

}  // namespace nccl_diag
