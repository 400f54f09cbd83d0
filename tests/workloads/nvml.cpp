// NVML for two H100s behind an NVSwitch.
#include <unistd.h>

#include <cstdio>

#include "gpu_faults.h"

namespace {

constexpr int invalid_argument = 2, no_permission = 4, needs_reset = 16, version_mismatch = 18,
              unknown_error = 999;

unsigned indices[] = {0, 1};

}  // namespace

extern "C" {

int nvmlInit_v2() {
    sleep(has_fault("hangs") ? 1000 : has_fault("wakes-slowly") ? 3 : 0);
    return has_fault("mismatch") ? version_mismatch : 0;
}

const char* nvmlErrorString(int status) {
    return status == version_mismatch ? "Driver/library version mismatch"
           : status == needs_reset    ? "GPU requires reset"
                                      : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned* count) {
    *count = has_fault("missing") ? 1 : 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** gpu) {
    *gpu = &indices[index];
    return has_fault(*gpu, "unknown")     ? unknown_error
           : has_fault(*gpu, "reset")     ? needs_reset
           : has_fault(*gpu, "forbidden") ? no_permission
                                          : 0;
}

int nvmlDeviceGetPciInfo_v3(const unsigned* gpu, unsigned* words) {
    words[5] = 0x10 + *gpu;
    return 0;
}

int nvmlDeviceGetName(const unsigned* /*gpu*/, char* text, unsigned size) {
    std::snprintf(text, size, "NVIDIA H100 80GB HBM3");
    return 0;
}

int nvmlDeviceGetTotalEccErrors(const unsigned* gpu, int /*kind*/, int /*counter*/,
                                unsigned long long* errors) {
    sleep(has_fault(gpu, "one-hangs") ? 1000 : 0);
    *errors = 0;
    return has_fault(gpu, "query-fails") ? unknown_error : 0;
}

int nvmlDeviceGetMemoryInfo(const unsigned* gpu, unsigned long long* total_free_used) {
    // Each reading has a process of its own, so a file in the working folder shows that one was made.
    const bool not_yet_released =
        has_fault(gpu, "released-late") && access("gpu-was-read", F_OK) != 0 && std::ofstream("gpu-was-read");
    total_free_used[2] = has_fault(gpu, "full") || not_yet_released ? 60ULL << 30 : 500ULL << 20;
    return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(const unsigned* gpu, unsigned long long* reasons) {
    *reasons = has_fault(gpu, "warm") ? 0x20 : 0;
    return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(const unsigned* /*gpu*/, unsigned* lanes) {
    *lanes = has_fault("narrow") ? 8 : 16;
    return 0;
}

int nvmlDeviceGetMaxPcieLinkWidth(const unsigned* /*gpu*/, unsigned* lanes) {
    *lanes = 16;
    return 0;
}

int nvmlDeviceGetNvLinkState(const unsigned* gpu, unsigned link, int* active) {
    *active = has_fault(gpu, "no-links") || has_fault("all-without-links") ||
                      (link == 0 && has_fault("each-lacks-a-link"))
                  ? 0
                  : 1;
    return link < 18 ? 0 : invalid_argument;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const unsigned* /*gpu*/, unsigned /*link*/, int* type) {
    *type = 2;
    return 0;
}
}
