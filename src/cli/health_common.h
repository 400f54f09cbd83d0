#pragma once

#include "cli/command.h"
#include "report/commands/output.h"
#include "settings/values.h"

// What the health commands share.
namespace nccl_diag {

/// A duration above 0. Throws.
inline double seconds_option(const char* name, const std::string& value) {
    const double seconds = parse_duration(name, value).value_or(0);
    if (seconds <= 0) throw Refusal(std::string(name) + " must be above 0, not " + quote_value(value));
    return seconds;
}

/// Prints `output`, and gives the exit status.
inline int conclude(const std::string& output, const Findings& findings) {
    print(output);
    return any_error(findings) ? status_found : status_fine;
}

}  // namespace nccl_diag
