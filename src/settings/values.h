#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "evidence/moment.h"

// The kinds of value that keys take. Every parse_ function throws SettingsError.
namespace nccl_diag {

constexpr Seconds max_duration = 365 * 24 * 3600;

/// The user's text in quotes, shortened, and harmless in a terminal.
std::string quote_value(std::string_view text);

[[noreturn]] void refuse_value(std::string_view key, std::string_view requirement, std::string_view value);

/// Nothing for "off".
std::optional<Seconds> parse_duration(std::string_view key, std::string_view value);
int parse_count(std::string_view key, std::string_view value, int max);

/// The position of `value` in `words`, whatever its case.
std::size_t parse_word(std::string_view key, std::string_view value, std::span<const std::string_view> words);
bool parse_switch(std::string_view key, std::string_view value);

}  // namespace nccl_diag
