#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <string>

namespace nccl_diag {

// The little of NVML's interface that is used here, so that no CUDA Toolkit is needed to build.
inline constexpr int nvml_success = 0;
inline constexpr int nvml_function_not_found = 13;
inline constexpr int nvml_gpu_is_lost = 15;
inline constexpr int nvml_uncorrected = 1;
inline constexpr int nvml_volatile = 0;

struct NvmlPci {
    std::array<char, 16> legacy_id;
    unsigned domain, bus, device, device_id, subsystem_id;
    std::array<char, 32> id;

    std::string address() const { return fmt::format("{:04x}:{:02x}:{:02x}.0", domain, bus, device); }
};

struct Nvml {
    void* library;

    template <typename... Arguments>
    int operator()(const char* name, Arguments... arguments) const {
        const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
        return function != nullptr ? function(arguments...) : nvml_function_not_found;
    }
};

}  // namespace nccl_diag
