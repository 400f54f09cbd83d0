#pragma once

#include <fmt/core.h>

#include <string_view>

namespace nccl_diag {

/// Starts this process's log for those who debug it, if NCCL_DIAG_LOG names a folder. It forks, so call it
/// before any thread is started. A log that cannot be written is no error.
void start_debug_log(std::string_view program);

void write_debug_log(fmt::string_view format, fmt::format_args values);

/// Logs one line, and never waits. Pass no key, variable or command line. A Child must not call it, since it
/// has closed the log's descriptor.
template <typename... Values>
void debug_log(fmt::format_string<const Values&...> format, const Values&... values) {
    write_debug_log(format, fmt::make_format_args(values...));
}

}  // namespace nccl_diag
