#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "evidence/causes.h"
#include "util/fields.h"

namespace nccl_diag {

/// An error is certain to fail, and sets a command's exit status. A note needs no action.
enum class Severity { note, warning, error };
NCCL_DIAG_NAMES(Severity, "note", "warning", "error")

/// Something amiss in NCCL's settings, on a node or in the fabric. A saved step omits a field that has its
/// default, so the defaults are part of the saved format.
struct Finding {
    std::string variable;  ///< Empty if it is about none.
    Severity severity = Severity::warning;
    std::string summary;
    std::string next;   ///< For a setting, the line to use instead, where there is one.
    std::string place;  ///< "FILE:LINE" of the setting; empty for the environment.
    /// An id and not a Cause, since the health commands have ids of their own, and a syslog record of a newer
    /// release may have one that we lack. For a setting it is the verdict, should NCCL then fail.
    std::string cause = row_of(Cause::bad_env).id;
    std::vector<int> ranks;  ///< Of a comparison: the minority, or all sides of a tie.
    std::vector<std::string> hosts;
    std::string device;
    bool proved = true;
    double gpu_hours = 0;  ///< What it cost a run.

    bool is_error() const { return severity == Severity::error; }
    bool is(Cause other) const { return cause == id_of(other); }
    bool operator==(const Finding&) const = default;
};

using Findings = std::vector<Finding>;

inline bool any_error(const Findings& findings) {
    return std::ranges::any_of(findings, &Finding::is_error);
}

}  // namespace nccl_diag
