#pragma once

#include <vector>

#include "host/unwinder.h"

namespace nccl_diag {

struct Movement {
    bool moved = false;
    const Look* typical = nullptr;  ///< The look to show: in its wait if it stood still, at its work if not.
};

/// Whether a thread was within the same call of the same known wait, or the same polling loop, at all of
/// `looks`, which is not empty.
Movement judge_movement(const std::vector<Look>& looks);

}  // namespace nccl_diag
