#include "util/strings.h"
#include "util/transform.h"

#include <array>
#include <bit>

namespace nccl_diag {
namespace {

/// The first character's size in UTF-8 and its code point. A byte that begins none counts as a NUL.
std::pair<std::size_t, char32_t> leading_character(std::string_view text) {
    const auto first = static_cast<unsigned char>(text.front());
    const auto size = static_cast<std::size_t>(std::countl_one(first));
    if (size == 0) return {1, first};
    if (size == 1 || size > 4 || size > text.size()) return {1, 0};
    char32_t code = first & (0x7f >> size);
    for (const char byte : text.substr(1, size - 1)) {
        if ((byte & 0xc0) != 0x80) return {1, 0};
        code = code << 6 | (byte & 0x3f);
    }
    constexpr std::array<char32_t, 3> least{0x80, 0x800, 0x10000};
    const bool valid = code >= least.at(size - 2) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return {size, valid ? code : 0};
}

/// C0 and C1, and those that end a line or reverse the direction of what follows.
bool is_control(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const std::size_t end = std::min(
            separators.size() == 1 ? text.find(separators[0]) : text.find_first_of(separators), text.size());
        if (end > 0) pieces.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return pieces;
}

Strings split(std::string_view text, std::string_view separators) {
    const std::vector<std::string_view> pieces = pieces_of(text, separators);
    return {pieces.begin(), pieces.end()};
}

Strings split_fields(std::string_view text, char separator) {
    Strings fields;
    for (std::size_t start = 0; start <= text.size(); start += fields.back().size() + 1)
        fields.emplace_back(text.substr(start, text.find(separator, start) - start));
    return fields;
}

std::string join(const Strings& pieces, std::string_view separator) {
    std::string text;
    for (const auto& piece : pieces)
        text.append(&piece == pieces.data() ? "" : separator).append(piece);
    return text;
}

std::string upper(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'a' && letter <= 'z') letter -= 'a' - 'A';
    }
    return result;
}

std::string lower(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    return result;
}

std::string_view labelled_text(std::string_view text, std::string_view label) {
    for (auto at = text.find(label); at != std::string_view::npos; at = text.find(label, at + 1)) {
        if (at > 0 && text[at - 1] != '\n') continue;
        const std::string_view rest = text.substr(at + label.size());
        return rest.substr(0, rest.find('\n'));
    }
    return {};
}

std::string shell_word(std::string_view text) {
    const auto is_plain = [](char letter) {
        return (letter > 0 && std::isalnum(letter) != 0) || has("_-+.,:/%@", {&letter, 1});
    };
    if (!text.empty() && std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
    return '\'' + with_replaced(text, '\'', "'\\''") + '\'';
}

std::string html_escaped(std::string_view text) {
    std::string safe;
    for (const char letter : printable(text))
        safe += has("<>&\"'", {&letter, 1}) ? "&#" + std::to_string(letter) + ';' : std::string(1, letter);
    return safe;
}

std::string backslash_escaped(std::string_view text, std::string_view special) {
    std::string escaped;
    for (const char letter : text)
        escaped.append(has(special, {&letter, 1}) ? "\\" : "").push_back(letter);
    return escaped;
}

std::string printable(std::string_view text) {
    std::string safe;
    safe.reserve(text.size());
    while (!text.empty()) {
        const auto [size, code] = leading_character(text);
        if (is_control(code)) {
            safe += code == '\t' ? ' ' : '?';
        } else {
            safe += text.substr(0, size);
        }
        text.remove_prefix(size);
    }
    return safe;
}

}  // namespace nccl_diag
