#include "health/node_load.h"

#include <unistd.h>

#include <list>

#include "host/fields.h"
#include "util/clock.h"

namespace nccl_diag::health {
namespace {

/// What CUDA and NCCL may take to start, beyond the time of the work itself.
constexpr double start_timeout = 60;
constexpr double nvml_timeout = 30;
constexpr double release_timeout = 5;
constexpr double sampling_period = 0.5;
constexpr double arithmetic_share = 0.6, copies_share = 0.2, nccl_share = 0.2;
constexpr const char* no_answer = "it hung or crashed";

/// What NVML shows of the GPUs while `is_done` is false, and once more afterwards.
void sample_until(const std::function<bool()>& is_done, const NodeInfo& before, std::vector<GpuLoad>& gpus) {
    for (bool last = false; !last;) {
        for (const double due = monotonic_seconds() + sampling_period; !last && monotonic_seconds() < due;
             usleep(20'000)) {
            last = is_done();
        }
        const auto now = ChildReader<GpuInventory>(nvml_timeout, [] {
                             return read_gpu_health(default_nvml_library);
                         }).wait();
        if (!now || !now->gpus) continue;
        for (GpuLoad& gpu : gpus) {
            if (gpu.index >= now->gpus->size()) continue;
            const GpuHealth& health = (*now->gpus)[gpu.index];
            const std::uint64_t errors = or_empty(before.gpus)[gpu.index].uncorrected_errors.value_or(0);
            gpu.throttle_reasons |= health.throttle_reasons.value_or(0);
            gpu.new_uncorrected_errors = std::max(health.uncorrected_errors.value_or(0), errors) - errors;
        }
    }
}

/// The driver takes a moment to release the GPU of a process that has ended, such as the job before an
/// epilog. So a GPU that is in use is read again for some seconds.
std::optional<std::vector<GpuMemory>> memory_once_released() {
    for (const double deadline = monotonic_seconds() + release_timeout;; usleep(200'000)) {
        auto memories = gpu_memory_within(nvml_timeout);
        if (std::ranges::all_of(or_empty(memories), &GpuMemory::is_free) || monotonic_seconds() > deadline)
            return memories;
    }
}

/// Gives each GPU a process for `work`, which fills in its `part`.
void load_each(const NodeInfo& node, std::vector<GpuLoad>& gpus, void (*work)(GpuLoad&, double),
               LoadResult GpuLoad::*part, double seconds) {
    std::list<Child> children;
    for (GpuLoad gpu : gpus) {
        children.emplace_back(seconds + start_timeout, [&] {
            work(gpu, seconds);
            return serialised(gpu);
        });
    }
    sample_until([&] { return std::ranges::all_of(children, &Child::finished); }, node, gpus);
    auto gpu = gpus.begin();
    for (const Child& child : children) {
        const auto answer = parse_json<GpuLoad>(child.result().value_or(""));
        (*gpu).*part = answer ? (*answer).*part : LoadResult{.error = no_answer};
        if (answer) gpu->host_gb_per_s = answer->host_gb_per_s;
        ++gpu;
    }
}

/// One GPU that has failed would hang the others.
void load_together(std::vector<GpuLoad>& gpus, double seconds) {
    std::vector<GpuLoad> sound;
    for (GpuLoad& gpu : gpus) {
        const bool works =
            gpu.memory.error.empty() && gpu.memory.skipped.empty() && gpu.arithmetic.error.empty();
        if (works) sound.push_back(gpu);
        gpu.nccl.skipped = works                        ? ""
                           : gpu.memory.skipped.empty() ? "it has failed already"
                                                        : gpu.memory.skipped;
    }
    if (sound.empty()) return;
    const auto answer = ChildReader<NodeLoad>(seconds + start_timeout, [&] {
                            load_with_nccl(sound, seconds);
                            return NodeLoad{sound};
                        }).wait();
    for (std::size_t at = 0; at < sound.size(); ++at) {
        std::ranges::find(gpus, sound[at].index, &GpuLoad::index)->nccl =
            answer ? answer->gpus.at(at).nccl : LoadResult{.error = no_answer};
    }
}

}  // namespace

NodeLoad load_node(const NodeInfo& node, double seconds) {
    const auto memories = node.gpus ? memory_once_released() : std::nullopt;
    NodeLoad load;
    std::vector<GpuLoad> busy;
    for (const GpuHealth& gpu : or_empty(node.gpus)) {
        if (!gpu.address || gpu.error || gpu.index >= or_empty(memories).size()) continue;
        const bool is_free = or_empty(memories)[gpu.index].is_free();
        GpuLoad& entry = (is_free ? load.gpus : busy)
                             .emplace_back(GpuLoad{gpu.index, *gpu.address, gpu.model.value_or("")});
        if (!is_free) entry.arithmetic = entry.memory = entry.nccl = {.skipped = "it is in use"};
    }
    load_each(node, load.gpus, load_with_arithmetic, &GpuLoad::arithmetic, arithmetic_share * seconds);
    load_each(node, load.gpus, load_with_copies, &GpuLoad::memory, copies_share * seconds);
    load_together(load.gpus, nccl_share * seconds);
    load.gpus.insert(load.gpus.end(), busy.begin(), busy.end());
    std::ranges::sort(load.gpus, {}, &GpuLoad::index);
    return load;
}

}  // namespace nccl_diag::health
