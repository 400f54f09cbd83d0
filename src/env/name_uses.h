#pragma once

#include <set>
#include <string>

#include "env/shell.h"

namespace nccl_diag::env {

/// What a script does with its variables, apart from setting them.
struct NameUses {
    std::set<std::string> used;       ///< The value serves something: an argument, a test, another variable.
    std::set<std::string> printed;    ///< It is shown in a message, or only tested for being empty.
    std::set<std::string> passed_on;  ///< It is given to a program under the same name, as by -x NAME=$NAME.

    /// If `captured`, the command's output is a value in the script and no message.
    void add(const ShellCommand& command, bool captured);
};

}  // namespace nccl_diag::env
