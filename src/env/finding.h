#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "evidence/verdict.h"

namespace nccl_diag::env {

/// An error is certain to fail. A note needs no action.
enum class Severity { note, warning, error };

inline std::string_view id_of(Severity severity) {
    return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "note";
}

/// Its texts are printable ASCII, whatever the user's were.
struct Finding {
    std::string variable;  ///< Empty if it is about none.
    Severity severity = Severity::warning;
    std::string message;           ///< What was set, and what NCCL will make of it.
    std::string fix;               ///< The line to use instead, where there is one.
    std::string place;             ///< "FILE:LINE" of the setting; empty for the environment.
    Cause cause = Cause::bad_env;  ///< The verdict, should NCCL then fail.
    std::vector<int> ranks;        ///< Of a comparison: the minority, or all sides of a tie.

    bool operator==(const Finding&) const = default;
};

using Findings = std::vector<Finding>;

}  // namespace nccl_diag::env
