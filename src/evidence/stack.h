#pragma once

#include <string>
#include <vector>

#include "evidence/frames.h"
#include "evidence/moment.h"

namespace nccl_diag {

struct ThreadStack {
    int tid = 0;
    std::string name;
    bool main = false;
    bool busy = false;   ///< It used the CPU during the capture.
    bool moved = false;  ///< Looked at again, a busy thread was no longer within the same call of its wait.
    Frames frames;       ///< Outermost first, with Python's in place of the interpreter's own.

    bool operator==(const ThreadStack&) const = default;
};

struct Stacks {
    Moment taken_at;
    std::vector<ThreadStack> threads;
    std::string problem;  ///< Why some or all frames are missing, and the remedy.

    bool operator==(const Stacks&) const = default;
};

}  // namespace nccl_diag
