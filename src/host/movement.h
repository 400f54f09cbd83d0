#pragma once

#include <vector>

#include "host/unwinder.h"

namespace nccl_diag {

struct Movement {
    bool moved = false;
    const StackSample* typical = nullptr;  ///< The one to show: in its wait, or at work if it moved.
};

/// Whether a thread was within the same call of the same known wait, or the same polling loop, at all of
/// `samples`, which is not empty.
Movement judge_movement(const std::vector<StackSample>& samples);

}  // namespace nccl_diag
