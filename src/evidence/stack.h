#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/frames.h"
#include "evidence/moment.h"

namespace nccl_diag {

/// The system call in which a thread sleeps.
struct BlockedCall {
    enum class Kind {
        none,
        file,
        file_lock,
        connection,   ///< One that the process has made.
        requests,     ///< A socket that listens, or a connection that came to one.
        descriptors,  ///< Any of several other descriptors.
        standard_input,
        pipe,
        child,
        sleep,
        futex,  ///< A lock, a queue or a thread.
    };

    Kind kind = Kind::none;
    std::string file;  ///< Its path, for a file or its lock.
    std::string peer;  ///< The far address of a connection.
    int port = 0;
    int holder = 0;  ///< The pid that holds the lock, if it is on this node.

    bool operator==(const BlockedCall&) const = default;
};

/// The job-wide ranks `first`, `first + stride` and so on.
struct RankSpan {
    int first = 0;
    int stride = 0;
    int count = 0;

    auto operator<=>(const RankSpan&) const = default;
};

/// One of PyTorch's process groups, as one of its members has it.
struct ProcessGroup {
    std::string name;
    std::vector<RankSpan> ranks;
    bool in_use = false;      ///< The program's thread is inside a call on it.
    std::optional<int> peer;  ///< The job-wide rank that this call names as its source or destination.

    bool operator==(const ProcessGroup&) const = default;
};

struct ThreadStack {
    int tid = 0;
    std::string name;
    bool main = false;
    bool busy = false;    ///< It used the CPU during the capture.
    bool moved = false;   ///< Looked at again, a busy thread was no longer within the same call of its wait.
    Frames frames;        ///< Outermost first, with Python's in place of the interpreter's own.
    bool issues = false;  ///< It has issued operations.
    BlockedCall blocked;

    bool operator==(const ThreadStack&) const = default;
};

struct Stacks {
    Moment taken_at;
    std::vector<ThreadStack> threads;
    std::string problem;  ///< Why some or all frames are missing, and the remedy.
    /// The main threads of the child processes, such as a data loader's workers, if the program waits for
    /// any.
    std::vector<ThreadStack> children;
    std::vector<ProcessGroup> groups;  ///< Known only while the program is inside torch.distributed.

    bool operator==(const Stacks&) const = default;
};

}  // namespace nccl_diag
