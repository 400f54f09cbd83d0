#pragma once

#include <array>

// The variables by which srun tells the nodes about a step. Only names that begin with SLURM_ survive
// --export=NONE. No task sees them.
namespace nccl_diag::handover {

/// Empty if the site has since switched this step off.
constexpr const char* settings = "SLURM_NCCL_DIAG_SETTINGS";
constexpr const char* key = "SLURM_NCCL_DIAG_KEY";
constexpr const char* port = "SLURM_NCCL_DIAG_PORT";
constexpr const char* home = "SLURM_NCCL_DIAG_HOME";
/// The site's variables for this step, packed.
constexpr const char* site = "SLURM_NCCL_DIAG_SITE";
/// The node of task 0. Of a heterogeneous step, only the first component gets it.
constexpr const char* master = "SLURM_NCCL_DIAG_MASTER";

constexpr std::array all{settings, key, port, home, site, master};

}  // namespace nccl_diag::handover
