#pragma once

#include <string>

#include "launcher/variables.h"

namespace nccl_diag {

/// A task's place in its step.
struct RankPlace {
    unsigned rank = 0;
    unsigned world_size = 1;
    unsigned local_rank = 0;
    unsigned local_world_size = 1;
    unsigned node_rank = 0;
    std::string master_address;  ///< The node of rank 0.
    unsigned master_port = 0;
};

/// The same on every node, and different for the steps of a job and for jobs submitted together.
unsigned master_port_of(unsigned job, unsigned step);

/// The NCCL_DIAG_ rank variables and, with `torch`, those of PyTorch's that `user` has not set.
Variables rank_variables(const RankPlace& place, bool torch, const Variables& user);

/// Whether it is srun, mpirun or a daemon of mpirun's, whose ranks would all inherit its rank variables.
bool starts_ranks(const std::string& program);

}  // namespace nccl_diag
