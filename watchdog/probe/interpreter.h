#pragma once

#include <cstdint>

#include "ledger/python_reader.h"

namespace nccl_diag::probe {

/// The CPython that this process runs. It is all zeros without one, or with one whose layout we do not know.
struct Interpreter {
    const ledger::PythonLayout* layout;
    std::uintptr_t (*this_thread)();  ///< PyGILState_GetThisThreadState.
    int (*is_finalizing)();
    int (*line_at)(std::uintptr_t code, int position);  ///< PyCode_Addr2Line.

    /// The calling thread's PyThreadState, or 0. While Python shuts down it frees those of all threads.
    std::uintptr_t own_thread() const { return layout && !is_finalizing() ? this_thread() : 0; }
    ledger::PythonReader reader() const;
};

/// None of the functions that it finds takes the GIL or allocates.
Interpreter find_interpreter();

}  // namespace nccl_diag::probe
