#include "report/screen.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::string_view ellipsis = "...";
constexpr std::string_view indent = "  ";

bool continues_a_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

}  // namespace

std::string start_of(std::string_view text, std::size_t columns) {
    std::string safe = printable(text);
    if (safe.size() <= columns) return safe;
    std::size_t end = columns - std::min(columns, ellipsis.size());
    while (end > 0 && continues_a_character(safe[end])) {
        --end;
    }
    return safe.replace(end, std::string::npos, ellipsis);
}

std::string end_of(std::string_view text, std::size_t columns) {
    std::string safe = printable(text);
    if (safe.size() <= columns) return safe;
    std::size_t start = safe.size() - (columns - std::min(columns, ellipsis.size()));
    while (start < safe.size() && continues_a_character(safe[start])) {
        ++start;
    }
    return safe.replace(0, start, ellipsis);
}

std::size_t rows_of(std::string_view text) {
    std::size_t rows = 0;
    for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
         text.remove_prefix(end + 1)) {
        rows += end == 0 ? 1 : (end + screen_columns - 1) / screen_columns;
    }
    return rows;
}

std::string fitted(const std::vector<std::string>& lines, std::size_t rows) {
    const std::size_t shown = lines.size() <= rows ? lines.size() : rows - 1;
    const std::size_t room = shown < lines.size() ? shown : rows;
    std::vector<std::size_t> heights(shown);
    for (std::size_t i = 0; i < shown; ++i) {
        heights[i] = std::min(rows, (indent.size() + lines[i].size() + screen_columns - 1) / screen_columns);
    }
    while (std::reduce(heights.begin(), heights.end()) > room) {
        --*std::max_element(heights.rbegin(), heights.rend());
    }
    std::string text;
    for (std::size_t i = 0; i < shown; ++i) {
        text +=
            fmt::format("{}{}\n", indent, start_of(lines[i], heights[i] * screen_columns - indent.size()));
    }
    if (shown < lines.size())
        text += fmt::format("{}... and {} more in the JSON report\n", indent, lines.size() - shown);
    return text;
}

}  // namespace nccl_diag
