#include "report/commands/demo.h"

#include <fmt/core.h>

#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::string obstacle_text(const demo::Run& run, const std::string& folder, double timeout) {
    using enum demo::Run::Obstacle;
    switch (run.obstacle) {
        case no_gpu:
            return "No NVIDIA GPU was found.\n";
        case no_free_gpu:
            return "Every GPU is in use, or hidden by CUDA_VISIBLE_DEVICES.\n";
        case no_pytorch:
            return "There is a GPU, but python3 has no PyTorch.\n";
        case too_slow:
            return fmt::format(
                "The job had no verdict after {}. PyTorch can be slow to load: try `nccl-diag demo --wait "
                "2m`.\n",
                duration_text(timeout));
        case failed:
            return fmt::format("The job failed before it could hang: {}\nIts output is in {}/output.txt\n",
                               printable(run.error), printable(folder));
        case none:
            break;
    }
    return "";
}

}  // namespace

std::string demo_introduction(const std::string& source) {
    std::string text = fmt::format(
        "This PyTorch job, {}, has a common mistake. It hangs with no message:\n\n", demo::job_file_name);
    int number = 0;
    bool in_function = false;
    for (const std::string& line : split_fields(source, '\n')) {
        ++number;
        if (in_function && line.empty()) text += '\n';
        in_function = line.starts_with("def ") || (in_function && line.starts_with(' '));
        if (in_function) text += fmt::format("  {:>2}  {}\n", number, printable(line));
    }
    return text;
}

std::string demo_start_text(const std::string& gpu) {
    return fmt::format(
        "Running it on real NCCL, with {} ranks on GPU {}. PyTorch takes some seconds to start.\n\n",
        demo::job_ranks, printable(gpu));
}

std::string demo_recording_text(const demo::Run& run, const std::string& folder, double timeout) {
    return obstacle_text(run, folder, timeout) +
           "This verdict is from a recording: a step that the job saved on real NCCL, on an H200.\n\n";
}

std::string demo_closing_text() {
    return "\nTo watch a job of your own:  nccl-diag run -- torchrun --nproc-per-node=8 train.py\n"
           "To explain one that ended:   nccl-diag report slurm-4211.out\n";
}

}  // namespace nccl_diag
