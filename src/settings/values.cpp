#include "settings/values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "settings/settings.h"
#include "util/strings.h"

namespace nccl_diag {

std::string quote_value(std::string_view text) {
    constexpr std::size_t shown = 60;
    std::string quoted = "'";
    for (const char letter : text.substr(0, shown)) {
        const bool plain = letter >= ' ' && letter <= '~';
        quoted += plain ? std::string(1, letter) : fmt::format("\\x{:02x}", letter & 0xff);
    }
    return quoted + (text.size() > shown ? "...'" : "'");
}

void refuse_value(std::string_view key, std::string_view requirement, std::string_view value) {
    throw SettingsError(fmt::format("{} must be {}, not {}", key, requirement, quote_value(value)));
}

std::optional<Seconds> parse_duration(std::string_view key, std::string_view value) {
    const std::string text = lower(value);
    if (text == "off") return std::nullopt;
    const char* end = text.data() + text.size();
    double number = 0;
    const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
    const std::string_view unit(rest, end);
    const Seconds scale = unit.empty() || unit == "s"    ? 1
                          : unit == "m" || unit == "min" ? 60
                          : unit == "h"                  ? 3600
                                                         : 0;
    if (error != std::errc{} || scale == 0 || text.starts_with('-') || !(number * scale <= max_duration)) {
        refuse_value(key, "a time of at most a year, such as 90, 1.5s, 10m or 2h, or off", value);
    }
    return number * scale;
}

int parse_count(std::string_view key, std::string_view value, int max) {
    int count = 0;
    const auto [rest, error] = std::from_chars(value.begin(), value.end(), count);
    if (error != std::errc{} || rest != value.end() || count < 0 || count > max) {
        refuse_value(key, fmt::format("a whole number from 0 to {}", max), value);
    }
    return count;
}

std::size_t parse_word(std::string_view key, std::string_view value,
                       std::span<const std::string_view> words) {
    const auto found = std::find(words.begin(), words.end(), lower(value));
    if (found == words.end()) {
        refuse_value(key,
                     fmt::format("{} or {}", fmt::join(words.first(words.size() - 1), ", "), words.back()),
                     value);
    }
    return found - words.begin();
}

bool parse_switch(std::string_view key, std::string_view value) {
    constexpr std::array<std::string_view, 2> words{"on", "off"};
    return parse_word(key, value, words) == 0;
}

}  // namespace nccl_diag
