#pragma once

#include "evidence/frames.h"

namespace nccl_diag {

/// The wait that a frame's function stands for, if any.
KnownWait known_wait(const Frame& frame);
/// The same for a thread with these frames.
KnownWait known_wait(const std::vector<Frame>& frames);

/// Whether it is a wait for other ranks in a library other than NCCL.
constexpr bool is_library_wait(KnownWait wait) {
    return wait > KnownWait::cuda;
}

/// The outermost frame that is not the runtime's own start of a thread; null if there is none.
const Frame* thread_function(const std::vector<Frame>& frames);

}  // namespace nccl_diag
