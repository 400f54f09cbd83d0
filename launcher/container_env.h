#pragma once

#include <optional>
#include <string>

#include "launcher/variables.h"

// What a task takes into a container. Whether the probe loads, and what the image sets, is known only inside,
// so the entry program (launcher/entry) turns this into variables there.
namespace nccl_diag {

inline constexpr const char* container_env_variable = "NCCL_DIAG_PASSAGE";
/// Names the program that the entry program is to execute, with the arguments that it got itself.
inline constexpr const char* program_variable = "NCCL_DIAG_PROGRAM";

struct ContainerEnv {
    Variables settings;  ///< Ranks, presets, the site's defaults and the agent's address.
    std::string dump_pipes;
    std::string probe;
    bool as_profiler = false;
    /// Where `probe` may be missing inside: an inherited descriptor of the probe, and a folder for a copy.
    int probe_fd = -1;
    std::string copy_folder;
    std::string empty_32_bit_library;  ///< That library's bytes, to be written beside the copy.

    /// From the variables that the task would have gained outside a container.
    static ContainerEnv of(Variables ours);

    /// The settings that mean the same inside and outside, and do no harm if the entry program never runs.
    Variables plain_settings() const;

    /// Letters and digits only, which no runtime or shell changes.
    std::string encoded() const;
    static std::optional<ContainerEnv> decoded(const std::string& text);
};

/// Whether this path or name is Apptainer's or Singularity's program.
bool is_apptainer(const std::string& program);

bool is_same_file(const std::string& path, int fd);

}  // namespace nccl_diag
