#include "env/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace nccl_diag::env {
namespace {

constexpr std::string_view name_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";

/// Counts insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> older(to.size() + 1), previous(older), current(older);
    std::iota(previous.begin(), previous.end(), 0);
    for (std::size_t i = 1; i <= from.size(); ++i) {
        current[0] = i;
        for (std::size_t j = 1; j <= to.size(); ++j) {
            const std::size_t replace = previous[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
            current[j] = std::min({previous[j] + 1, current[j - 1] + 1, replace});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                current[j] = std::min(current[j], older[j - 2] + 1);
        }
        older.swap(previous);
        previous.swap(current);
    }
    return previous.back();
}

}  // namespace

bool has_only_returns(std::string_view text) {
    return has(text, "\r") && !has(text, "\n");
}

bool is_variable_name(std::string_view text) {
    return !text.empty() && text.front() > '9' &&
           text.find_first_not_of(name_letters) == std::string_view::npos;
}

std::string unquoted(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        // Curly quotes, a byte order mark, a space of no width and one that does not break.
        if (starts_with_any(text, {"\u201c", "\u201d", "\u2018", "\u2019", "\ufeff", "\u200b"})) {
            text.remove_prefix(3);
        } else if (text.starts_with("\u00a0")) {
            result += ' ';
            text.remove_prefix(2);
        } else {
            if (text.front() != '"' && text.front() != '\'') result += text.front();
            text.remove_prefix(1);
        }
    }
    return std::string(trimmed(result));
}

std::optional<long long> intended_number(const std::string& value) {
    std::string text = upper(unquoted(value.substr(0, value.find('#'))));
    if (is_one_of(text, {"TRUE", "T", "YES", "Y", "ON", "ENABLE", "ENABLED"})) return 1;
    if (is_one_of(text, {"FALSE", "F", "NO", "N", "OFF", "DISABLE", "DISABLED"})) return 0;
    const auto groups = split(text, ",_");
    if (!groups.empty() &&
        std::all_of(groups.begin() + 1, groups.end(), [](auto& group) { return group.size() == 3; }))
        text = join(groups, "");
    char* end = nullptr;
    double number = std::strtod(text.c_str(), &end);
    if (end == text.c_str()) return std::nullopt;
    const std::string unit = unquoted(end);
    if (!unit.empty()) {
        const auto power = std::string_view("KMG").find(unit.front());
        if (power == std::string_view::npos || !is_one_of(unit.substr(1), {"", "B", "IB"}))
            return std::nullopt;
        number = std::ldexp(number, 10 * static_cast<int>(power + 1));
    }
    if (!(std::abs(number) < 1e18) || number != std::floor(number)) return std::nullopt;
    return static_cast<long long>(number);
}

std::string shown(std::string_view text) {
    constexpr std::size_t max_length = 1000;
    std::string result;
    for (const unsigned char letter : text.substr(0, max_length)) {
        if (letter >= ' ' && letter <= '~')
            result += static_cast<char>(letter);
        else
            result += letter == '\r' ? "\\r" : fmt::format("\\x{:02x}", letter);
    }
    return text.size() > max_length ? result + "..." : result;
}

bool is_one_typo_from(std::string_view word, std::string_view other) {
    return word.size() <= other.size() + 1 && other.size() <= word.size() + 1 &&
           edit_distance(word, other) <= 1;
}

std::string_view nearest(std::string_view word, const std::vector<std::string_view>& candidates) {
    const std::string wanted = upper(word);
    std::size_t to_beat = (word.size() < 3 ? 0 : word.size() < 12 ? 1 : word.size() < 20 ? 2 : 3) + 1;
    std::string_view best;
    for (const auto candidate : candidates) {
        const auto [shorter, longer] = std::minmax({word.size(), candidate.size()});
        if (longer - shorter >= to_beat) continue;
        if (const auto distance = edit_distance(wanted, upper(candidate)); distance < to_beat) {
            to_beat = distance;
            best = candidate;
        }
    }
    return best;
}

}  // namespace nccl_diag::env
