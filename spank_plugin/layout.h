#pragma once

#include <slurm/spank.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

// What Slurm knows of a step.
namespace nccl_diag {

/// `Value` must be the type that spank.h gives for the item.
template <typename Value = std::uint32_t>
Value spank_item_of(spank_t spank, spank_item_t item) {
    Value value{};
    if (const auto error = spank_get_item(spank, item, &value))
        throw std::runtime_error(spank_strerror(error));
    return value;
}

/// False for the batch, extern and interactive steps.
bool is_ordinary_step(spank_t spank);

/// The node of each task, in order of id; of a heterogeneous step, the first component's. Asks the
/// controller, and gives nothing if it does not say.
std::vector<std::string> ask_task_nodes(std::uint32_t job, std::uint32_t step);

}  // namespace nccl_diag
