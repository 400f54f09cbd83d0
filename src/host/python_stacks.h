#pragma once

#include <string>

#include "evidence/stack.h"

namespace nccl_diag {

struct PythonDump {
    std::string json;     ///< The output of `py-spy dump --json`.
    std::string problem;  ///< Why there is none, and the fix.
};

/// Asks py-spy, which does not stop the process. Both are empty if the process has nothing of Python's
/// mapped.
PythonDump dump_python(int pid, Seconds timeout);

/// Whether any native frame is the interpreter's.
bool runs_python(const Stacks& stacks);

/// Puts a dump's frames in place of the interpreter's. False if it cannot be read.
bool splice_python_frames(const std::string& dump, Stacks& stacks);

}  // namespace nccl_diag
