#pragma once

#include <string>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

struct Frame {
    std::string function;  ///< Demangled, without parameters or template arguments; empty if unknown.
    std::string file;
    int line = 0;
    std::string module;  ///< The library's or program's file name, without its folder; empty for Python.
    bool python = false;

    bool operator==(const Frame&) const = default;
};

struct ThreadStack {
    int tid = 0;
    std::string name;
    bool main = false;
    bool busy = false;   ///< It used the CPU during the capture.
    bool moved = false;  ///< Looked at again, a busy thread was no longer within the same call of its wait.
    std::vector<Frame> frames;  ///< Outermost first, with Python's in place of the interpreter's own.

    bool operator==(const ThreadStack&) const = default;
};

struct Stacks {
    Moment taken_at;
    std::vector<ThreadStack> threads;
    std::string problem;  ///< Why some or all frames are missing, and the remedy.

    bool operator==(const Stacks&) const = default;
};

/// Calls in which a thread does nothing but wait for something outside itself, often at full CPU.
enum class KnownWait {
    none,
    nccl_helper,    ///< One of NCCL's or PyTorch's own service threads: says nothing about the program.
    nccl,           ///< Inside an NCCL call, or a framework's wait for one.
    cuda,           ///< Waiting for the GPU.
    mpi,            ///< MPI, Gloo and the like.
    pmix,           ///< A fence or a get.
    store_clients,  ///< PyTorch's store, waiting for every rank to join.
    store_host,     ///< Trying to connect to PyTorch's store.
    store_key,      ///< Any other read of that store, as in a barrier.
    unique_id,      ///< PyTorch, waiting for the group's first rank to hand out NCCL's id.
};

/// The wait that a frame's function stands for, if any.
KnownWait known_wait(const Frame& frame);

/// The wait that the thread was in when its stack was taken.
KnownWait known_wait(const ThreadStack& thread);

}  // namespace nccl_diag
