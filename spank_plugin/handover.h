#pragma once

#include <array>
#include <cstddef>

// The variables by which srun tells the nodes about a step. Only names that begin with SLURM_ survive
// --export=NONE. The plugin on a node keeps them from the tasks.
namespace nccl_diag::handover {

/// Empty if the site has since switched this step off.
constexpr const char* settings = "SLURM_NCCL_DIAG_SETTINGS";
constexpr const char* port = "SLURM_NCCL_DIAG_PORT";
constexpr const char* home = "SLURM_NCCL_DIAG_HOME";
/// The site's variables for this step, encoded as one value.
constexpr const char* site = "SLURM_NCCL_DIAG_SITE";
/// The node of task 0. Of a heterogeneous step, only the first component gets it.
constexpr const char* master = "SLURM_NCCL_DIAG_MASTER";

/// Set under `srun --wait-for-children`.
constexpr const char* wait_for_children = "SLURM_NCCL_DIAG_WAIT_FOR_CHILDREN";

/// The key must not reach the tasks of a node that lacks the plugin. Every slurmstepd removes the variables
/// that begin like this one, just after slurm_spank_init, whether or not a plugin has such an option. Its
/// loop skips the variable after each that it removes, so this one must follow an ordinary variable.
constexpr const char* key = "_SLURM_SPANK_OPTION_nccl_diag_step_key";
/// Before 23.11, --export drops that variable. The key then also goes in one that srun leaves alone and that
/// slurmstepd overwrites for each task, its prolog and its epilog.
constexpr const char* key_under_export = "SLURM_LOCALID";
constexpr std::size_t key_bytes = 32;

constexpr std::array all{settings, key, port, home, site, master, wait_for_children};

}  // namespace nccl_diag::handover
