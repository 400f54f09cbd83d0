#pragma once

#include <functional>
#include <set>
#include <string>

#include "evidence/stack.h"
#include "evidence/timing.h"

namespace nccl_diag {

/// Receives the stacks as far as they are known. Their `problem` says what is missing if nothing more comes.
using TakeDraft = std::function<void(const Stacks&)>;

/// The native stacks of all of a process's threads, taken without making any of its calls fail. The main
/// thread and `issuers`, which are ids in the process's own namespace, are dealt with first. Files and
/// drivers can block this for ever: call it in a Child.
Stacks native_stacks(int pid, const std::set<int>& issuers, Seconds sampling_timeout,
                     const TakeDraft& take_draft);

/// Samples one thread's native stack for a while, as harmlessly. It gives `take_draft` the samples with the
/// names of their functions, and returns them with their lines too.
using TakeSamples = std::function<void(const std::vector<StackCount>&)>;
std::vector<StackCount> native_samples(int pid, int tid, Seconds duration, const TakeSamples& take_draft);

/// Has py-spy sample the main thread, without stopping it. None if that is not possible.
std::vector<StackCount> python_samples(int pid, Seconds duration);

/// Reads the output of `py-spy record --format raw`.
std::vector<StackCount> parse_python_samples(std::string_view text);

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
