#pragma once

#include <string>

#include "evidence/stack.h"
#include "stacks/known_waits.h"

namespace nccl_diag {

const FrameTraits& traits_of(const Frames& frames);

inline const FrameTraits& traits_of(const ThreadStack& thread) {
    return traits_of(thread.frames);
}

/// The wait that the thread was in when its stack was taken.
inline KnownWait known_wait(const ThreadStack& thread) {
    return traits_of(thread).wait;
}

/// The thread that says most about where the program is: the main one, unless it only waits for another
/// that is in NCCL, in CUDA or at work. Null if no thread has frames.
const ThreadStack* leading_thread(const Stacks& stacks);

/// The places in `thread.frames` of the user's own code, in rising order.
const std::vector<std::size_t>& users_frames(const ThreadStack& thread);

/// "data.py:40"; empty for a frame without a line.
std::string source_line(const Frame& frame);

/// "data.py:40": the innermost frame of the user's own code. Empty if there is none.
std::string place_of(const Frames& frames);

inline std::string place_of(const ThreadStack& thread) {
    return place_of(thread.frames);
}

/// "train.py:88 main > all_reduce > ncclCommInitRankConfig > bootstrapInit": the frames that matter, the same
/// for ranks that spin in the same wait.
std::string path_of(const ThreadStack& thread);

/// Whether the thread is at a Python debugger's prompt or breakpoint.
bool in_python_debugger(const ThreadStack& thread);

/// Whether it sleeps until a client connects or sends.
bool accepts_requests(const ThreadStack& thread);

/// Whether the thread is in the rendezvous of NCCL's init.
bool meets_peers(const ThreadStack& thread);

}  // namespace nccl_diag
