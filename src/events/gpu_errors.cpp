#include "events/gpu_errors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace nccl_diag {
namespace {

struct GpuErrorPhrase {
    std::string_view letters;
    GpuError error;
};

/// The first that a text holds decides. They have neither case nor blanks, so that each fits an error's
/// description as well as its names: "out of memory", hipErrorOutOfMemory and CUDA_ERROR_OUT_OF_MEMORY.
constexpr auto gpu_error_phrases = std::to_array<GpuErrorPhrase>({
    // The kernel's reader passes on only the Xids of the hardware.
    {"nvrmxid", GpuError::hardware},
    {"sxidpci", GpuError::hardware},
    {"eccerror", GpuError::hardware},
    {"eccnotcorrectable", GpuError::hardware},
    {"uncorrectable", GpuError::hardware},
    {"gpuislost", GpuError::hardware},
    {"fallenoffthebus", GpuError::hardware},
    {"devicehandleforgpu", GpuError::hardware},
    {"devicelostfrombus", GpuError::hardware},
    {"gpuresetbegin", GpuError::hardware},
    {"gpuhang", GpuError::hardware},
    {"systemnotyetinitialized", GpuError::hardware},
    {"systemnotready", GpuError::hardware},

    {"outofmemory", GpuError::out_of_memory},
    {"errormemoryallocation", GpuError::out_of_memory},
    {"statusallocfailed", GpuError::out_of_memory},
    {"failedtocudacalloc", GpuError::out_of_memory},
    {"failedtocudamalloc", GpuError::out_of_memory},
    {"failedtocudahostalloc", GpuError::out_of_memory},

    // CUDA adds "or a hardware error" to this one, which a peer's exit also causes.
    {"peergpumemory", GpuError::unclear},
    {"hardwareerror", GpuError::hardware},
    {"launchfailure", GpuError::unclear},
    {"launchfailed", GpuError::unclear},
    {"launchtimedout", GpuError::unclear},
    {"launchtimeout", GpuError::unclear},
    {"busyorunavailable", GpuError::unclear},
    {"unknownerror", GpuError::unclear},
    {"errorunknown", GpuError::unclear},
    {"nvlinksharp", GpuError::unclear},

    {"cudafailure", GpuError::program},
    {"cudaerror", GpuError::program},
    {"hipfailure", GpuError::program},
    {"hiperror", GpuError::program},
    {"memoryaccessfaultbygpu", GpuError::program},
});

}  // namespace

GpuError gpu_error_in(std::string_view text) {
    std::string letters;
    for (const unsigned char letter : text) {
        if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
    }
    const auto* found = std::ranges::find_if(gpu_error_phrases, [&](const GpuErrorPhrase& phrase) {
        return letters.find(phrase.letters) != std::string::npos;
    });
    return found == gpu_error_phrases.end() ? GpuError::none : found->error;
}

bool is_of_sound_gpu(const Verdict& verdict) {
    if (verdict.cause != Cause::gpu_error) return false;
    GpuError gravest = GpuError::none;
    for (const std::string& line : verdict.details)
        gravest = std::max(gravest, gpu_error_in(line));
    return gravest != GpuError::none && gravest != GpuError::hardware;
}

std::string gpu_error_summary(GpuError error) {
    if (error == GpuError::hardware) return "a GPU failed";
    if (error == GpuError::out_of_memory) return "NCCL found no free memory on a GPU";
    if (error == GpuError::unclear) return "CUDA reported an error that may be the program's or the GPU's";
    return "a CUDA call failed inside NCCL";
}

std::string gpu_error_advice(GpuError error, const std::string& host) {
    if (error == GpuError::out_of_memory)
        return "Leave NCCL a few hundred MB on each GPU, and check for other processes on it.";
    if (error != GpuError::hardware)
        return "An earlier kernel of the program may have caused it: CUDA_LAUNCH_BLOCKING=1 shows that. If "
               "it "
               "is always the same node, read `nvidia-smi -q` and `dmesg` there.";
    if (host.empty()) return "Read `nvidia-smi -q` and `dmesg` on its node, and run again without that node.";
    return fmt::format("Read `nvidia-smi -q` and `dmesg` on {0}, and run again with --exclude={0}.", host);
}

}  // namespace nccl_diag
