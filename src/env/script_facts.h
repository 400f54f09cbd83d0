#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace nccl_diag::env {

/// Lines of a job script, or of a file that it runs, whose effect on NCCL's settings was not checked.
struct UnreadLines {
    std::string file;
    int first = 0;
    int last = 0;
    std::string reason;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated 0 for a pointer.
    auto operator<=>(const UnreadLines&) const = default;
};

/// What holds for a job script as a whole, and so for each of its launches.
struct ScriptFacts {
    std::set<std::string> used_names;     ///< The script does something with the values of these variables.
    std::set<std::string> printed_names;  ///< It shows these in a message, or tests whether they are set.
    std::map<std::string, std::string> last_settings;  ///< The known values of its last launch.
    std::vector<UnreadLines> unread;                   ///< In order of file and line.
};

}  // namespace nccl_diag::env
