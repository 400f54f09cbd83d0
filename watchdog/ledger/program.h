#pragma once

#include <cstddef>
#include <cstdint>

#include "ledger/cell.h"

/// The part of the ledger that is about the program's own code.
namespace nccl_diag::ledger {

/// A place in CallSites::sites. 0 stands for one that is not known.
using SiteId = std::uint16_t;

inline constexpr std::size_t site_capacity = 2048;
inline constexpr std::size_t site_text_capacity = 4 << 20;
inline constexpr std::size_t raised_count = 4;
inline constexpr std::size_t stderr_capacity = 1 << 15;

/// Where in the program a call was made. Its text is, for each Python frame from the innermost, the line, the
/// file and the function, each ended by a zero byte. For native code it is the path of the module.
struct CallSite {
    std::uint32_t text_begin;
    std::uint32_t text_end;
    std::uint64_t address;  ///< In the module's file; 0 for Python.
    std::uint64_t outer;    ///< The site of another thread, on whose behalf this one made the call.
};

/// Entries are only ever added, and are whole before `count` includes them.
struct CallSites {
    Cell<std::uint32_t> count;
    Cells<CallSite> sites[site_capacity];
    char text[site_text_capacity];
};

struct PythonError {
    std::uint64_t site;
    std::uint64_t tickets;  ///< Driver::tickets at the time.
    char text[240];         ///< "ValueError: corrupt sample".
};

/// What Python has written to stderr since the process's latest operation. Byte n is at n % stderr_capacity.
struct StderrCopy {
    Cell<std::uint64_t> tickets;
    Cell<std::uint64_t> begin;
    Cell<std::uint64_t> end;
    char bytes[stderr_capacity];
};

struct Program {
    Cell<std::uint64_t> python_minor;   ///< 0 without a CPython that we know.
    Cell<std::uint64_t> python_thread;  ///< The PyThreadState of the latest thread that called NCCL.
    Cell<std::uint64_t> raised_so_far;
    Published<PythonError> raised[raised_count];  ///< The latest errors that PyTorch passed to Python.
    Published<PythonError> closing_error;  ///< The one that was being handled when a communicator was closed.
    StderrCopy stderr_copy;
    CallSites call_sites;
};

}  // namespace nccl_diag::ledger
