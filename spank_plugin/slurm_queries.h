#pragma once

#include <slurm/spank.h>

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "util/addresses.h"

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

/// The tasks' program and its arguments, in Slurm's own memory; empty if Slurm does not say.
std::span<char*> job_command(spank_t spank);

/// False for the batch, extern and interactive steps.
bool is_ordinary_step(spank_t spank);

/// The node of each task, in order of id; of a heterogeneous step, the first component's. Asks the
/// controller, and gives nothing if it does not say.
std::vector<std::string> ask_task_nodes(std::uint32_t job, std::uint32_t step);

// What SPANK does not tell of srun. It comes from symbols that srun and its library export in every release
// from 22.05 to 26.05, but that are in no installed header. Only for the local context.

/// Whether the option with this long name was given, on the command line or by its variable, for the
/// component that srun has just parsed. False for one that this release lacks; nothing if srun does not say.
std::optional<bool> srun_option_is_set(const char* name);

/// The address on which srun's own sockets listen: all of the host's, or with NoInAddrAny that of its name.
/// Throws std::runtime_error.
SocketAddress srun_listen_address();

}  // namespace nccl_diag
