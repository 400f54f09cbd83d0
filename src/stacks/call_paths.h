#pragma once

#include <string>

#include "evidence/subject.h"

namespace nccl_diag {

/// Of all the frames of a call site, the few from which its place, its path and its kind of code follow.
Frames frames_that_matter(const Frames& frames);

/// "train.py:21 training_step > log": the user's innermost lines, and what the last of them called. Empty
/// without one.
std::string call_path(const Frames& frames);

CallPlace call_place(const Frames& frames);

/// The innermost line of its path that none of the other sites goes through, or else its place.
std::string place_apart_from(const Frames& frames, const std::vector<Frames>& others);

/// Empty if the site is not known.
const Frames& call_site(const Process& process, CallSiteId site);

/// Reads `  File "train.py", line 21, in step`.
std::optional<Frame> traceback_frame(std::string_view line);

/// The last of Python's tracebacks in a program's output, whose lines may all have a prefix such as "[rank2]:
/// ".
std::optional<ProgramError> last_traceback(std::string_view output);

}  // namespace nccl_diag
