#pragma once

#include "env/finding.h"

namespace nccl_diag::env {

/// The text as its author meant it: with line feeds, plain blanks and no byte order mark. What had to be
/// changed is added to `findings`. Throws UnreadableScript if it is not text.
std::string plain_script(std::string_view text, const std::string& path, Findings& findings);

/// False if the first line names another interpreter, since sbatch takes a script in any language.
bool is_for_a_shell(std::string_view text);

}  // namespace nccl_diag::env
