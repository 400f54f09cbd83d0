#include "host/versions.h"

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {

std::map<std::string, std::string> node_versions(const std::string& root) {
    constexpr std::pair<const char*, const char*> sources[] = {
        {"kernel", "/proc/sys/kernel/osrelease"},
        {"GPU driver", "/sys/module/nvidia/version"},
        {"GPU driver", "/sys/module/amdgpu/version"},
        {"mlx5 driver", "/sys/module/mlx5_core/version"},
        {"EFA driver", "/sys/module/efa/version"}};
    std::map<std::string, std::string> versions;
    for (const auto& [name, path] : sources) {
        const std::string text = read_file(root + path, 256).value_or("");
        if (!text.empty()) versions.emplace(name, first_line_of(text));
    }
    return versions;
}

}  // namespace nccl_diag
