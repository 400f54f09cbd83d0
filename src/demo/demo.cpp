#include "demo/demo.h"

#include <fmt/core.h>

#include <filesystem>
#include <utility>

#include "diagnose/diagnose.h"
#include "health/trial_jobs.h"
#include "host/gpus.h"
#include "inputs/job_evidence.h"
#include "launcher/installation.h"
#include "launcher/spawn.h"
#include "launcher/variables.h"
#include "util/clock.h"
#include "util/command.h"
#include "util/complain.h"

namespace nccl_diag::demo {
namespace {

using Obstacle = Run::Obstacle;

/// A Python that has PyTorch: the user's, or that of the virtual environment which we are installed in.
std::optional<std::string> python_with_torch(const Installation& installed, double deadline) {
    // Importing PyTorch would take seconds, so this only looks for it.
    const char* has_torch = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))";
    for (const std::string& python : {std::string("python3"), installed.prefix + "/bin/python3"}) {
        if (run_command({python, "-c", has_torch}, deadline - monotonic_seconds()).succeeded()) return python;
    }
    return std::nullopt;
}

/// The user's settings are for their own jobs and network, and could make this job fail in another way.
void set_job_environment(const std::string& gpu) {
    health::leave_enclosing_launch(true);
    for (const auto& [name, value] : variables_from(environ)) {
        if (starts_with_any(name, {"NCCL_", "TORCH_NCCL_", "TORCH_DISTRIBUTED_", "TORCHELASTIC_", "MASTER_"}))
            unsetenv(name.c_str());
    }
    // CUDA then numbers the GPUs as NVML does.
    change_own_environment({{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}, {"CUDA_VISIBLE_DEVICES", gpu}});
}

/// When the report of the step under `steps` was last written. It is the same for as long as there is none.
std::filesystem::file_time_type last_saved(const std::string& steps) {
    const Strings saved = folder_entries(steps);
    std::error_code error;
    return std::filesystem::last_write_time(saved.empty() ? "" : steps + "/" + saved.back() + "/report.json",
                                            error);
}

/// The step that was saved under `steps`, once its verdict is the job's mismatch.
std::optional<Evidence> saved_mismatch(const std::string& steps) {
    if (health::reported_cause(steps) != id_of(Cause::collective_mismatch)) return std::nullopt;
    return read_inputs({steps + "/" + folder_entries(steps).back()});
}

Run failure_of(const Subprocess& job) {
    if (job.timed_out()) return {.obstacle = Obstacle::too_slow};
    std::string error = fmt::format("it ended with status {}", job.status());
    const std::string output = job.output();
    for (const std::string_view line : pieces_of(output, "\n")) {
        // A verdict on the failure, if there is one, is not the job's own last word.
        if (!starts_with_any(line, {" ", "nccl-diag: "})) error = line;
    }
    return {.obstacle = Obstacle::failed, .error = error};
}

/// The first GPU in `visible`, which is CUDA_VISIBLE_DEVICES, that no other program uses. The job's waiting
/// ranks keep a GPU busy, and so would slow such a program down.
std::optional<std::string> free_gpu(const std::vector<GpuMemory>& gpus,
                                    const std::optional<std::string>& visible) {
    Strings names = split(visible.value_or(""), ", ");
    for (std::size_t index = 0; !visible && index < gpus.size(); ++index)
        names.push_back(std::to_string(index));
    for (const std::string& name : names) {
        // Which GPU a UUID stands for is not known here, so then all must be free.
        if (starts_with_any(name, {"GPU-", "MIG-"})) {
            if (std::ranges::all_of(gpus, &GpuMemory::is_free)) return name;
            continue;
        }
        // CUDA ignores the list from its first invalid entry on.
        const auto index = leading_number(name);
        if (!index || *index >= gpus.size()) break;
        if (gpus[*index].is_free()) return name;
    }
    return std::nullopt;
}

}  // namespace

Run run_job(const std::string& folder, double timeout,
            const std::function<void(const std::string&)>& on_start) {
    const double deadline = monotonic_seconds() + timeout;
    const auto gpus = gpu_memory_within(timeout);
    if (!gpus || gpus->empty()) return {.obstacle = Obstacle::no_gpu};
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    const auto gpu = free_gpu(*gpus, visible != nullptr ? std::optional<std::string>(visible) : std::nullopt);
    if (!gpu) return {.obstacle = Obstacle::no_free_gpu};
    const Installation installed = Installation::around("/proc/self/exe", "bin");
    const auto python = python_with_torch(installed, deadline);
    if (!python)
        return {.obstacle = monotonic_seconds() < deadline ? Obstacle::no_pytorch : Obstacle::too_slow};

    set_job_environment(*gpu);
    health::catch_interruptions();
    on_start(*gpu);
    const std::string steps = folder + "/nccl-diag";
    Subprocess job(
        {installed.prefix + "/bin/nccl-diag", "run",
         "--nccl-diag=watch,notice=3,probe=on,env=off,hook=off,metrics=off," + health::dir_setting(steps),
         fmt::format("--nproc-per-node={}", job_ranks), "--", *python, folder + "/" + job_file_name},
        {.timeout = deadline - monotonic_seconds(), .log = folder + "/output.txt", .is_job = true});
    std::optional<Evidence> step;
    auto read_at = std::filesystem::file_time_type::min();
    while (!job.finished()) {
        health::pause_briefly();
        // A mismatch is saved as soon as it is found, and again with the hang that follows it.
        const auto saved_at = last_saved(steps);
        if (job.timed_out() || std::exchange(read_at, saved_at) == saved_at) continue;
        step = saved_mismatch(steps);
        if (step && diagnose(*step).verdict.stall_class != StallClass::none) break;
    }
    return step ? Run{.step = std::move(step)} : failure_of(job);
}

std::string make_job_folder() {
    // On clusters, TMPDIR often names the folder of a job that has ended.
    const std::string own = getenv_text("TMPDIR");
    const bool is_usable = access((own + "/.").c_str(), W_OK | X_OK) == 0 && !own.empty();
    std::string folder = std::filesystem::absolute(is_usable ? own : "/tmp") / "nccl-diag-demo-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr)
        throw_system_error("cannot make " + folder + "; set TMPDIR to another folder");
    // Under the installation's prefix, the job's frames could be taken for a library's.
    std::filesystem::copy(Installation::around("/proc/self/exe", "bin").demo() + "/" + job_file_name, folder);
    return folder;
}

}  // namespace nccl_diag::demo
