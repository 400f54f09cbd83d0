#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "util/child.h"

// Everything that is read through NVML. Its calls can block for ever, so they belong in a Child.
namespace nccl_diag {

/// NVML's bits for why a GPU's clocks are lower.
namespace throttle {
constexpr std::uint64_t clock_setting = 0x2, power_limit = 0x4, hardware = 0x8, warm = 0x20, hot = 0x40,
                        power_brake = 0x80;
}

inline constexpr const char* default_nvml_library = "libnvidia-ml.so.1";

/// What an agent reads of a GPU while a job runs on it.
struct Gpu {
    std::string address;  ///< "0000:1b:00.0"; empty if it is lost.
    bool lost = false;
    bool memory_busy = false;
    bool idle = false;  ///< NVML said at every sample that no kernel had run. False if it did not answer.
    std::optional<std::uint64_t> uncorrected_errors;  ///< Since the driver was loaded.
    std::vector<int> pids;                            ///< The processes with a context on it.
    int clock_mhz = 0;                                ///< The median of the samples.
    std::string throttled_by;  ///< What held that clock down at any of them: "temperature".
};

/// Starts the Child, which samples utilisation for `sample_seconds`.
std::unique_ptr<Child> start_gpu_reading(double sample_seconds, double timeout,
                                         const std::string& library = default_nvml_library);

/// The GPUs in that child's result, in NVML's order; none without a driver.
std::vector<Gpu> parse_gpu_reading(const std::string& result);

/// What a health check reads of a GPU. A value that the GPU does not report is absent.
struct GpuHealth {
    unsigned index = 0;
    bool lost = false;
    bool opened = false;  ///< NVML gave a handle for it, without which all of the following are absent.
    /// NVML's error, if the GPU cannot be opened or read. Absent if the user merely may not.
    std::optional<std::string> error;
    /// What the driver says must be done with it, from release 570: one of nvmlDeviceGpuRecoveryAction_t.
    std::optional<unsigned> recovery_action;
    std::optional<std::string> address, model;
    std::optional<std::uint64_t> uncorrected_errors;
    std::optional<unsigned> remapped_rows;
    bool remap_pending = false, remap_failed = false;
    std::optional<std::uint64_t> throttle_reasons;
    std::optional<unsigned> pcie_width, pcie_full_width;
    std::optional<std::vector<std::string>>
        nvlinks;  ///< The far end of each active one: an address, or "switch".
    std::optional<int> fabric_state;
    int fabric_status = 0;
};

struct GpuInventory {
    std::optional<std::vector<GpuHealth>> gpus;
    std::optional<std::string> error;  ///< NVML's code and text, if it is installed but failed to start.
    /// That error is a fault wherever it comes. Otherwise the user may not use the driver, or there is none.
    bool is_broken = false;
    bool lacks_driver = false;
};

GpuInventory read_gpu_health(const std::string& library);

struct GpuMemory {
    struct Holder {
        int pid = 0;
        std::uint64_t bytes = 0;
    };

    std::uint64_t used = 0;
    std::vector<Holder> holders;

    /// NVML counts what the driver reserves as used, which is up to about 1 GiB.
    static constexpr std::uint64_t max_used_when_free = std::uint64_t{2} << 30;

    bool is_free() const { return holders.empty() && used <= max_used_when_free; }
};

/// In NVML's order; none without a driver.
std::vector<GpuMemory> read_gpu_memory(const std::string& library);
/// The same from a child process, since a faulty driver can hang. Nothing if that has not answered in time.
std::optional<std::vector<GpuMemory>> gpu_memory_within(double timeout);

/// Whether any GPU has an active NVLink. Nothing if NVML shows no GPU.
std::optional<bool> has_active_nvlink(const std::string& library);

}  // namespace nccl_diag
