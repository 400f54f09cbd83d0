#include "health/node_reading.h"
#include "host/nvml.h"

namespace nccl_diag::health {
namespace {

struct NvmlFabric {
    std::array<char, 16> cluster;
    int status;
    unsigned clique;
    unsigned char state;
};

template <typename Number, typename... Arguments>
Document nvml_figure(const Nvml& nvml, const char* call, Arguments... arguments) {
    Number value = 0;
    return nvml(call, arguments..., &value) == nvml_success ? Document(value) : Document();
}

/// The far end of each working link: an address, or "switch". Null if the GPU has no NVLink.
Document nvlink_ends(const Nvml& nvml, void* device) {
    constexpr unsigned max_links = 36;
    constexpr int to_switch = 2;
    Document ends;
    for (unsigned link = 0; link < max_links; ++link) {
        const Document active = nvml_figure<int>(nvml, "nvmlDeviceGetNvLinkState", device, link);
        if (active.known() && !ends.known()) ends = Document::list();
        if (active.integer() == 0) continue;
        NvmlPci far{};
        const bool direct =
            nvml_figure<int>(nvml, "nvmlDeviceGetNvLinkRemoteDeviceType", device, link).integer() !=
                to_switch &&
            nvml("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link, &far) == nvml_success;
        ends.push(direct ? far.address() : "switch");
    }
    return ends;
}

Document gpu_health(const Nvml& nvml, unsigned index) {
    void* device = nullptr;
    NvmlPci pci{};
    int status = nvml("nvmlDeviceGetHandleByIndex_v2", index, &device);
    const bool opened = status == nvml_success;
    if (opened) status = nvml("nvmlDeviceGetPciInfo_v3", device, &pci);
    Document gpu = Document::object({{"index", index}, {"lost", status == nvml_gpu_is_lost}});
    if (!opened) return gpu;
    if (status == nvml_success) gpu.add("address", pci.address());
    if (std::array<char, 96> name{}; nvml("nvmlDeviceGetName", device, name.data(), 95U) == nvml_success)
        gpu.add("model", name.data());
    gpu.add("uncorrected_errors", nvml_figure<unsigned long long>(nvml, "nvmlDeviceGetTotalEccErrors", device,
                                                                  nvml_uncorrected, nvml_volatile));
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    if (nvml("nvmlDeviceGetRemappedRows", device, &corrected, &uncorrected, &pending, &failed) ==
        nvml_success) {
        gpu.add("remapped_rows", corrected + uncorrected);
        gpu.add("remap_pending", pending != 0).add("remap_failed", failed != 0);
    }
    gpu.add("throttle_reasons",
            nvml_figure<unsigned long long>(nvml, "nvmlDeviceGetCurrentClocksThrottleReasons", device));
    gpu.add("pcie_width", nvml_figure<unsigned>(nvml, "nvmlDeviceGetCurrPcieLinkWidth", device));
    gpu.add("pcie_full_width", nvml_figure<unsigned>(nvml, "nvmlDeviceGetMaxPcieLinkWidth", device));
    gpu.add("nvlinks", nvlink_ends(nvml, device));
    if (NvmlFabric fabric{};
        nvml("nvmlDeviceGetGpuFabricInfo", device, &fabric) == nvml_success && fabric.state != 0)
        gpu.add("fabric_state", fabric.state).add("fabric_status", fabric.status);
    return gpu;
}

}  // namespace

Document read_gpu_health(const std::string& library) {
    const Nvml nvml{dlopen(library.c_str(), RTLD_NOW)};
    if (nvml.library == nullptr) return Document::object({{"problem", "NVML is not installed"}});
    unsigned count = 0;
    int status = nvml("nvmlInit_v2");
    if (status == nvml_success) status = nvml("nvmlDeviceGetCount_v2", &count);
    if (status != nvml_success) {
        const auto describe = reinterpret_cast<const char* (*)(int)>(dlsym(nvml.library, "nvmlErrorString"));
        return Document::object({{"problem", fmt::format("NVML gives error {} {}", status,
                                                         describe != nullptr ? describe(status) : "")}});
    }
    Document gpus = Document::list();
    for (unsigned index = 0; index < count; ++index)
        gpus.push(gpu_health(nvml, index));
    return Document::object({{"gpus", gpus}});
}

}  // namespace nccl_diag::health
