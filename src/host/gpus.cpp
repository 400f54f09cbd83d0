#include "host/gpus.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "host/nvml.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct NvmlProcess {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
};

struct NvmlUtilisation {
    unsigned gpu, memory;
};

Gpu describe_gpu(const Nvml& nvml, void* device) {
    Gpu gpu;
    if (NvmlPci pci{}; nvml("nvmlDeviceGetPciInfo_v3", device, &pci) == nvml_success) {
        gpu.address = pci.address();
    }
    unsigned long long errors = 0;
    if (nvml("nvmlDeviceGetTotalEccErrors", device, nvml_uncorrected, nvml_volatile, &errors) ==
        nvml_success) {
        gpu.uncorrected_errors = errors;
    }
    std::vector<NvmlProcess> users(1024);
    auto count = static_cast<unsigned>(users.size());
    if (nvml("nvmlDeviceGetComputeRunningProcesses_v2", device, &count, users.data()) != nvml_success)
        return gpu;
    users.resize(count);
    for (const NvmlProcess& user : users) {
        gpu.pids.push_back(static_cast<int>(user.pid));
    }
    return gpu;
}

std::vector<Gpu> read_gpus(const Nvml& nvml, Seconds watch) {
    unsigned count = 0;
    if (nvml("nvmlInit_v2") != nvml_success || nvml("nvmlDeviceGetCount_v2", &count) != nvml_success)
        return {};
    std::vector<Gpu> gpus(count);
    std::vector<void*> devices(count);
    for (unsigned index = 0; index < count; ++index) {
        const int status = nvml("nvmlDeviceGetHandleByIndex_v2", index, &devices[index]);
        if (status == nvml_success) gpus[index] = describe_gpu(nvml, devices[index]);
        gpus[index].lost = status == nvml_gpu_is_lost;
        gpus[index].idle = status == nvml_success;
    }
    for (const double end = monotonic_seconds() + watch;; usleep(100'000)) {
        for (unsigned index = 0; index < count; ++index) {
            if (devices[index] == nullptr) continue;
            NvmlUtilisation used{};
            const int status = nvml("nvmlDeviceGetUtilizationRates", devices[index], &used);
            gpus[index].memory_busy |= status == nvml_success && used.memory > 0;
            gpus[index].idle &= status == nvml_success && used.gpu == 0 && used.memory == 0;
            gpus[index].lost |= status == nvml_gpu_is_lost;
        }
        if (monotonic_seconds() >= end) return gpus;
    }
}

}  // namespace

std::unique_ptr<Child> start_gpu_reading(Seconds watch, Seconds allowed, const std::string& library) {
    return std::make_unique<Child>(allowed, [&] {
        std::string lines;
        const Nvml nvml{dlopen(library.c_str(), RTLD_NOW)};
        if (nvml.library == nullptr) return lines;
        for (const Gpu& gpu : read_gpus(nvml, watch)) {
            lines += fmt::format("{} {:d} {:d} {:d} {} {}\n", gpu.address.empty() ? "-" : gpu.address,
                                 gpu.lost, gpu.memory_busy, gpu.idle,
                                 gpu.uncorrected_errors ? std::to_string(*gpu.uncorrected_errors) : "-",
                                 fmt::join(gpu.pids, " "));
        }
        return lines;
    });
}

std::vector<Gpu> parse_gpu_reading(const std::string& result) {
    std::vector<Gpu> gpus;
    for (const std::string_view line : pieces_of(result, "\n")) {
        const auto words = pieces_of(line, " ");
        if (words.size() < 5) continue;
        Gpu gpu{.address = std::string(words[0] == "-" ? "" : words[0]),
                .lost = words[1] == "1",
                .memory_busy = words[2] == "1",
                .idle = words[3] == "1",
                .uncorrected_errors = leading_number(words[4])};
        for (std::size_t word = 5; word < words.size(); ++word) {
            gpu.pids.push_back(static_cast<int>(leading_number(words[word]).value_or(0)));
        }
        gpus.push_back(std::move(gpu));
    }
    return gpus;
}

}  // namespace nccl_diag
