#pragma once

#include <span>

#include "env/job_script.h"

namespace nccl_diag::env {

/// Applies the leading options of sbatch or srun, and gives the index of the first word after them.
/// The assignments in --export are added to `exported`.
std::size_t read_slurm_options(std::span<const Word> words, Allocation& allocation,
                               std::vector<Word>& exported);

}  // namespace nccl_diag::env
