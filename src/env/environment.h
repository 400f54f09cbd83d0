#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/catalogue.h"
#include "env/finding.h"

namespace nccl_diag::env {

using Source = SetBy;

std::string_view id_of(Source source);

struct Variable {
    std::string value;
    Source source = Source::user;
    std::string place;      ///< "FILE:LINE"; empty for the environment.
    std::string reason;     ///< Why it was set, unless by the user.
    bool computed = false;  ///< A script works it out as it runs, so `value` is only how that was written.
    /// It is computed because a branch or an unread file may change it, so `value` may be wrong altogether.
    bool conditional = false;
    std::optional<std::vector<std::string>> elements;  ///< Of a shell's array.

    bool operator==(const Variable&) const = default;
};

using Environment = std::map<std::string, Variable, std::less<>>;

/// From a null-terminated array of "NAME=VALUE".
Environment environment_from(const char* const* entries);
Environment environment_from(const std::map<std::string, std::string>& values);

/// Nothing if it is unset or computed.
std::optional<std::string> value_of(const Environment& environment, std::string_view name);

/// The value quoted for a shell. A computed value is quoted so that the shell still expands it.
std::string as_written(const Variable& variable);

/// An integer as NCCL reads one: strtoll in base 0, whatever follows, and 0 if there are no digits.
struct Integer {
    std::optional<long long> value;  ///< Nothing, for which NCCL takes its default, if empty or too large.
    bool has_digits = false;
    std::string ignored;  ///< What follows the number.
};

Integer parse_integer(const std::string& text);

/// As NCCL's strict parser reads one: in base 10, and nothing if any text follows.
std::optional<long long> parse_decimal(const std::string& text);

/// What the variable's reader makes of it; nothing if it is unset, computed or left at its default.
std::optional<long long> integer_of(const Environment& environment, std::string_view name);

/// The config files that NCCL, or RCCL, reads, the one that wins first. NCCL takes its home from the password
/// database before 2.30, and from HOME since.
std::vector<std::string> config_paths(const Environment& environment, Version nccl,
                                      const std::vector<std::string>& homes, bool rccl);

/// The place of a variable that a running process has, and its task did not start with.
inline constexpr std::string_view set_after_launch = "set after launch";

inline constexpr std::size_t max_config_file_length = std::size_t{1} << 20;

/// Adds what a config file sets and `environment` lacks, as NCCL does. Reports the lines that have no effect.
Findings apply_config(Environment& environment, const std::string& path, std::string_view text);

}  // namespace nccl_diag::env
