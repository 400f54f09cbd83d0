#pragma once

#include "evidence/moment.h"
#include "present/document.h"

namespace nccl_diag::health {

struct NodeSource {
    std::string root;  ///< Holds /sys, /proc, /etc and /dev.
    std::string nvml_library = "libnvidia-ml.so.1";
    Seconds allowed = 1.8;
};

/// This node's devices, limits and versions: `node` in `check --json`. What cannot be read is absent, and
/// what did not answer in time is listed under "unanswered". For single-threaded programs.
Document read_node(const NodeSource& source);

/// Through NVML, which can block for ever: "gpus", or a "problem".
Document read_gpu_health(const std::string& library);

/// Slurm's name for this node inside a job, and otherwise its short host name.
std::string own_node_name();

}  // namespace nccl_diag::health
