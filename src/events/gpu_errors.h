#pragma once

#include <string_view>

#include "evidence/verdict.h"

// The one place that decides whether an error of CUDA's, HIP's or a GPU driver's lies with the hardware.
namespace nccl_diag {

enum class GpuError {
    none,           ///< The text tells of no such error.
    program,        ///< The program's or its installation's doing, such as an illegal address.
    out_of_memory,  ///< The GPU is full, and sound.
    unclear,        ///< A faulty kernel, another process or a faulty GPU can all cause it.
    hardware,       ///< Only this one is a reason to avoid the node.
};

/// `text` is a line, or the description or name of an error code.
GpuError gpu_error_in(std::string_view text);

/// Whether this is a `gpu-error` whose quoted errors show no fault of the hardware.
bool is_of_sound_gpu(const Verdict& verdict);

/// How a verdict words an error. The advice for `hardware` names the node, unless `host` is empty.
std::string gpu_error_summary(GpuError error);
std::string gpu_error_advice(GpuError error, const std::string& host);

}  // namespace nccl_diag
