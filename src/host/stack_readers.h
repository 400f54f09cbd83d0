#pragma once

#include <functional>
#include <set>
#include <string>

#include "evidence/stack.h"

namespace nccl_diag {

/// Receives the stacks as far as they are known. Their `problem` says what is missing if nothing more comes.
using TakeDraft = std::function<void(const Stacks&)>;

/// The native stacks of all of a process's threads, taken without making any of its calls fail. The main
/// thread and `issuers`, which are ids in the process's own namespace, are dealt with first. Files and
/// drivers can block this for ever: call it in a Child.
Stacks native_stacks(int pid, const std::set<int>& issuers, Seconds sampling_timeout,
                     const TakeDraft& take_draft);

/// Why the kernel under ROOT refuses to let a process be traced, and the fix.
std::string why_tracing_is_forbidden(const std::string& root = {});

struct PythonDump {
    std::string json;     ///< The output of `py-spy dump --json`.
    std::string problem;  ///< Why there is none, and the fix.
};

/// Asks py-spy, which does not stop the process. Both are empty if the process has nothing of Python's
/// mapped.
PythonDump dump_python(int pid, Seconds timeout);

/// The main threads of the processes under `pid`, with what they wait for and, of those that run Python, the
/// frames that they did not inherit. It gives `take_draft` what it has before each process.
std::vector<ThreadStack> child_stacks(int pid, Seconds timeout, const TakeDraft& take_draft);

/// Whether any native frame is the interpreter's.
bool runs_python(const Stacks& stacks);

/// Puts a dump's frames in place of the interpreter's. False if it cannot be read.
bool splice_python_frames(const std::string& dump, Stacks& stacks);

}  // namespace nccl_diag
