#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Searching, splitting and joining text. What the log reader calls for each line is inline.
namespace nccl_diag {

inline bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/// Whether `text` starts with any of these literals. Unlike starts_with(), this compiles to a few
/// comparisons.
template <std::size_t... sizes>
bool begins(std::string_view text, const char (&... starts)[sizes]) {
    return ((text.size() >= sizes - 1 && std::memcmp(text.data(), starts, sizes - 1) == 0) || ...);
}

/// Like find(), which is slow for a part that begins with a space, as it stops at every one.
inline std::size_t locate(std::string_view text, std::string_view part) {
    if (part.size() < 2 || part.front() != ' ') return text.find(part);
    for (std::size_t at = 0; (at = text.find(part.substr(1), at + 1)) != std::string_view::npos;) {
        if (text[at - 1] == ' ') return at - 1;
    }
    return std::string_view::npos;
}

inline bool has(std::string_view text, std::string_view part) {
    return locate(text, part) != std::string_view::npos;
}

inline bool has_any(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return has(text, part); });
}

/// What follows the first `mark`; empty if there is none.
inline std::string_view after(std::string_view text, std::string_view mark) {
    const auto at = locate(text, mark);
    return at == std::string_view::npos ? std::string_view{} : text.substr(at + mark.size());
}

/// What precedes the first of any of `stops`, or everything.
inline std::string_view until(std::string_view text, std::string_view stops) {
    return text.substr(0, stops.size() == 1 ? text.find(stops.front()) : text.find_first_of(stops));
}

inline std::string first_line_of(std::string_view text) {
    return std::string(until(text, "\n"));
}

inline std::string_view trimmed(std::string_view text) {
    const auto blank = [](char letter) {
        return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n';
    };
    while (!text.empty() && blank(text.front()))
        text.remove_prefix(1);
    while (!text.empty() && blank(text.back()))
        text.remove_suffix(1);
    return text;
}

/// The number that `text` begins with.
template <typename Number = int>
std::optional<Number> leading_int(std::string_view text, int base = 10) {
    if (base == 16 && text.starts_with("0x")) text.remove_prefix(2);
    Number value{};
    if (std::from_chars(text.data(), text.data() + text.size(), value, base).ec != std::errc{}) return {};
    return value;
}

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
    return std::find(words.begin(), words.end(), text) != words.end();
}

inline bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
    return std::any_of(starts.begin(), starts.end(), [&](auto start) { return text.starts_with(start); });
}

/// Empty if the variable is not set.
inline std::string getenv_text(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

/// A counter, as /proc and /sys print them: after any blanks.
inline std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10) {
    return leading_int<std::uint64_t>(trimmed(text), base);
}

using Strings = std::vector<std::string>;

/// The pieces that are not empty, between any of `separators`.
std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators);

/// The same pieces as copies.
Strings split(std::string_view text, std::string_view separators);
/// The pieces between each `separator`, empty ones included.
Strings split_fields(std::string_view text, char separator);
std::string join(const Strings& pieces, std::string_view separator);

std::string upper(std::string_view text);
std::string lower(std::string_view text);

/// The rest of the first line that starts with `label`; empty if there is none.
std::string_view labelled_text(std::string_view text, std::string_view label);

/// One word that a POSIX shell reads back as `text`.
std::string shell_word(std::string_view text);

/// Printable, and safe as an HTML element's content or as an attribute in double quotes.
std::string html_escaped(std::string_view text);

/// Puts a backslash before each of the `special` characters.
std::string backslash_escaped(std::string_view text, std::string_view special);

/// Text from a job, made safe for a terminal or a log: control characters become '?'.
std::string printable(std::string_view text);

}  // namespace nccl_diag
