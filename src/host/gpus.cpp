#include "host/gpus.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "host/fields.h"
#include "util/clock.h"
#include "util/statistics.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

// The part of NVML's interface that is used here, so that no CUDA Toolkit is needed to build.
constexpr int nvml_success = 0, nvml_no_permission = 4, nvml_insufficient_power = 8,
              nvml_driver_not_loaded = 9, nvml_timeout = 10, nvml_irq_issue = 11, nvml_library_not_found = 12,
              nvml_function_not_found = 13, nvml_gpu_is_lost = 15, nvml_reset_required = 16,
              nvml_blocked_by_system = 17, nvml_gpu_not_found = 28, nvml_unknown = 999;
constexpr unsigned max_nvlinks = 36;

struct NvmlPci {
    std::array<char, 16> legacy_id;
    unsigned domain, bus, device, device_id, subsystem_id;
    std::array<char, 32> id;

    std::string address() const { return fmt::format("{:04x}:{:02x}:{:02x}.0", domain, bus, device); }
};

struct NvmlProcess {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
};

struct NvmlMemory {
    unsigned long long total, free, used;
};

struct NvmlUtilisation {
    unsigned gpu, memory;
};

struct NvmlField {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    unsigned long long value;
};

struct NvmlFabric {
    std::array<char, 16> cluster;
    int status;
    unsigned clique;
    unsigned char state;
};

template <typename... Arguments>
int call_nvml(void* library, const std::string& name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name.c_str()));
    return function != nullptr ? function(arguments...) : nvml_function_not_found;
}

std::string error_text(void* library, int status) {
    const auto describe = reinterpret_cast<const char* (*)(int)>(dlsym(library, "nvmlErrorString"));
    return fmt::format("{} {}", status, describe != nullptr ? describe(status) : "");
}

/// A cgroup for devices gives either.
bool is_denial(int status) {
    return status == nvml_no_permission || status == nvml_blocked_by_system;
}

/// Other errors of a query say only that this GPU or this NVML does not have that reading.
bool is_device_fault(int status) {
    return status == nvml_insufficient_power || status == nvml_timeout || status == nvml_irq_issue ||
           status == nvml_gpu_is_lost || status == nvml_reset_required || status == nvml_unknown;
}

struct NvmlDevice {
    void* library = nullptr;
    void* handle = nullptr;
    int status = nvml_success;  ///< From asking for the handle.

    /// Calls nvmlDeviceGetNAME on this device.
    template <typename... Arguments>
    int call(const std::string& name, Arguments... arguments) const {
        return status != nvml_success ? status
                                      : call_nvml(library, "nvmlDeviceGet" + name, handle, arguments...);
    }

    /// The same, for a function whose last argument receives the result.
    template <typename Result, typename... Arguments>
    std::optional<Result> get(const std::string& name, Arguments... arguments) const {
        Result result{};
        return call(name, arguments..., &result) == nvml_success ? std::optional(result) : std::nullopt;
    }

    int read_uncorrected_errors(std::uint64_t& count) const {
        constexpr int uncorrected = 1, since_driver_load = 0;
        return call("TotalEccErrors", uncorrected, since_driver_load, &count);
    }

    std::vector<NvmlProcess> processes() const {
        std::vector<NvmlProcess> users(1024);
        auto count = static_cast<unsigned>(users.size());
        users.resize(call("ComputeRunningProcesses_v2", &count, users.data()) == nvml_success ? count : 0);
        return users;
    }
};

struct Nvml {
    explicit Nvml(const std::string& name) : library(dlopen(name.c_str(), RTLD_NOW)) {
        if (library == nullptr) return;
        unsigned count = 0;
        status = call_nvml(library, "nvmlInit_v2");
        if (status == nvml_success) status = call_nvml(library, "nvmlDeviceGetCount_v2", &count);
        for (unsigned index = 0; status == nvml_success && index < count; ++index) {
            NvmlDevice& device = devices.emplace_back(NvmlDevice{library});
            device.status = call_nvml(library, "nvmlDeviceGetHandleByIndex_v2", index, &device.handle);
        }
    }

    void* library;
    int status = nvml_success;
    std::vector<NvmlDevice> devices;
};

Gpu describe_gpu(const NvmlDevice& device) {
    Gpu gpu{.lost = device.status == nvml_gpu_is_lost, .idle = true};
    if (const auto pci = device.get<NvmlPci>("PciInfo_v3")) gpu.address = pci->address();
    if (std::uint64_t errors = 0; device.read_uncorrected_errors(errors) == nvml_success)
        gpu.uncorrected_errors = errors;
    gpu.pids =
        transformed(device.processes(), [](const NvmlProcess& user) { return static_cast<int>(user.pid); });
    return gpu;
}

/// Nothing for a GPU that is only idle.
const char* throttle_name(std::uint64_t reasons) {
    using namespace throttle;
    if ((reasons & (warm | hot)) != 0) return "temperature";
    if ((reasons & (power_limit | power_brake)) != 0) return "its power limit";
    if ((reasons & hardware) != 0) return "its hardware";
    return (reasons & clock_setting) != 0 ? "a clock setting" : nullptr;
}

std::vector<Gpu> sample_gpus(const Nvml& nvml, double seconds) {
    constexpr int multiprocessor_clock = 1;
    std::vector<Gpu> gpus = transformed(nvml.devices, describe_gpu);
    std::vector<std::vector<unsigned>> clocks(gpus.size());
    for (const double end = monotonic_seconds() + seconds;; usleep(100'000)) {
        for (std::size_t index = 0; index < gpus.size(); ++index) {
            NvmlUtilisation used{};
            const int status = nvml.devices[index].call("UtilizationRates", &used);
            gpus[index].memory_busy |= status == nvml_success && used.memory > 0;
            gpus[index].idle &= status == nvml_success && used.gpu == 0 && used.memory == 0;
            gpus[index].lost |= status == nvml_gpu_is_lost;
            const NvmlDevice& device = nvml.devices[index];
            clocks[index].push_back(device.get<unsigned>("ClockInfo", multiprocessor_clock).value_or(0));
            gpus[index].clock_mhz = static_cast<int>(median(clocks[index]));
            if (const char* name =
                    throttle_name(device.get<std::uint64_t>("CurrentClocksThrottleReasons").value_or(0)))
                gpus[index].throttled_by = name;
        }
        if (gpus.empty() || monotonic_seconds() >= end) return gpus;
    }
}

std::optional<std::vector<std::string>> nvlink_ends(const NvmlDevice& device) {
    constexpr int to_switch = 2;
    std::optional<std::vector<std::string>> ends;
    for (unsigned link = 0; link < max_nvlinks; ++link) {
        const auto active = device.get<int>("NvLinkState", link);
        if (active && !ends) ends.emplace();
        if (!ends || active.value_or(0) == 0) continue;
        const bool switched = device.get<int>("NvLinkRemoteDeviceType", link) == to_switch;
        const auto far = switched ? std::nullopt : device.get<NvmlPci>("NvLinkRemotePciInfo_v2", link);
        ends->push_back(far ? far->address() : "switch");
    }
    return ends;
}

GpuHealth health_of(const NvmlDevice& device, unsigned index) {
    constexpr unsigned recovery_action_field = 230;
    GpuHealth gpu{.index = index, .opened = device.status == nvml_success};
    const auto succeeded = [&](int status) {
        gpu.lost |= status == nvml_gpu_is_lost;
        if (!gpu.error && (gpu.opened ? is_device_fault(status) : !is_denial(status)))
            gpu.error = error_text(device.library, status);
        return status == nvml_success;
    };
    if (NvmlPci pci{}; succeeded(device.call("PciInfo_v3", &pci))) gpu.address = pci.address();
    if (std::array<char, 96> name{}; succeeded(device.call("Name", name.data(), 95U)))
        gpu.model = name.data();
    if (std::uint64_t errors = 0; succeeded(device.read_uncorrected_errors(errors)))
        gpu.uncorrected_errors = errors;
    if (NvmlField field{.id = recovery_action_field};
        device.call("FieldValues", 1, &field) == nvml_success && field.status == nvml_success)
        gpu.recovery_action = static_cast<unsigned>(field.value);
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    if (device.call("RemappedRows", &corrected, &uncorrected, &pending, &failed) == nvml_success) {
        gpu.remapped_rows = corrected + uncorrected;
        gpu.remap_pending = pending != 0;
        gpu.remap_failed = failed != 0;
    }
    gpu.throttle_reasons = device.get<std::uint64_t>("CurrentClocksThrottleReasons");
    gpu.pcie_width = device.get<unsigned>("CurrPcieLinkWidth");
    gpu.pcie_full_width = device.get<unsigned>("MaxPcieLinkWidth");
    gpu.nvlinks = nvlink_ends(device);
    if (const auto fabric = device.get<NvmlFabric>("GpuFabricInfo"); fabric && fabric->state != 0) {
        gpu.fabric_state = fabric->state;
        gpu.fabric_status = fabric->status;
    }
    return gpu;
}

}  // namespace

std::unique_ptr<Child> start_gpu_reading(double sample_seconds, double timeout, const std::string& library) {
    return std::make_unique<Child>(timeout,
                                   [&] { return serialised(sample_gpus(Nvml(library), sample_seconds)); });
}

std::vector<Gpu> parse_gpu_reading(const std::string& result) {
    return parse_json<std::vector<Gpu>>(result).value_or(std::vector<Gpu>{});
}

GpuInventory read_gpu_health(const std::string& library) {
    const Nvml nvml(library);
    if (nvml.library == nullptr) return {};
    if (nvml.status != nvml_success) {
        // The CUDA Toolkit's stub of the library answers as if there were no driver.
        const bool lacks_driver = nvml.status == nvml_driver_not_loaded ||
                                  nvml.status == nvml_library_not_found || nvml.status == nvml_gpu_not_found;
        return {.error = error_text(nvml.library, nvml.status),
                .is_broken = !lacks_driver && !is_denial(nvml.status),
                .lacks_driver = lacks_driver};
    }
    std::vector<GpuHealth> gpus;
    gpus.reserve(nvml.devices.size());
    for (unsigned index = 0; index < nvml.devices.size(); ++index)
        gpus.push_back(health_of(nvml.devices[index], index));
    return {.gpus = gpus};
}

std::vector<GpuMemory> read_gpu_memory(const std::string& library) {
    return transformed(Nvml(library).devices, [](const NvmlDevice& device) {
        const auto holders = transformed(device.processes(), [](const NvmlProcess& user) {
            return GpuMemory::Holder{static_cast<int>(user.pid), user.memory};
        });
        return GpuMemory{device.get<NvmlMemory>("MemoryInfo").value_or(NvmlMemory{}).used, holders};
    });
}

std::optional<std::vector<GpuMemory>> gpu_memory_within(double timeout) {
    const auto read = [] { return read_gpu_memory(default_nvml_library); };
    return ChildReader<std::vector<GpuMemory>>(timeout, read).wait();
}

std::optional<bool> has_active_nvlink(const std::string& library) {
    const Nvml nvml(library);
    std::optional<bool> found;
    for (const NvmlDevice& device : nvml.devices) {
        if (device.status == nvml_success) found = false;
        for (unsigned link = 0; link < max_nvlinks; ++link) {
            if (device.get<int>("NvLinkState", link).value_or(0) != 0) return true;
        }
    }
    return found;
}

}  // namespace nccl_diag
