#pragma once

#include <functional>
#include <optional>
#include <string>

#include "evidence/step.h"

// `nccl-diag demo`: a small PyTorch job that hangs. evidence.json, beside the job's source, is the step that
// one run of it saved.
namespace nccl_diag::demo {

inline constexpr const char* job_file_name = "demo.py";
inline constexpr int job_ranks = 3;

struct Run {
    std::optional<Evidence> step;  ///< If the job ran here and its mismatch was caught.
    enum class Obstacle { none, no_gpu, no_free_gpu, no_pytorch, too_slow, failed };
    Obstacle obstacle = Obstacle::none;
    std::string error;  ///< The last line that a failed job printed.
};

/// Runs the copy of the job in `folder`, where its step and its output are saved too. It calls `on_start`
/// with the GPU's name for CUDA, and gives up after `timeout` seconds. Throws if it is interrupted.
Run run_job(const std::string& folder, double timeout,
            const std::function<void(const std::string&)>& on_start);

/// Makes a private temporary folder with a copy of the job. Throws.
std::string make_job_folder();

}  // namespace nccl_diag::demo
