#pragma once

#include <string>

#include "evidence/stack.h"

namespace nccl_diag {

/// If the process runs Python, puts its Python frames in place of the interpreter's, by py-spy and without
/// stopping it. Returns why it could not, or nothing.
std::string add_python_frames(int pid, Stacks& stacks, Seconds allowed);

/// The same, given the output of `py-spy dump --json`. False if that cannot be read.
bool splice_python_frames(const std::string& dump, Stacks& stacks);

}  // namespace nccl_diag
