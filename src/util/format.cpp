#include "util/format.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "util/strings.h"

namespace nccl_diag {

std::string ranges_text(std::vector<int> numbers, std::size_t max_shown) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::string text;
    for (std::size_t first = 0, written = 0; first < numbers.size(); ++written) {
        if (written > 0) text += ',';
        if (written == max_shown) return text + "...";
        std::size_t last = first;
        while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) {
            ++last;
        }
        text += std::to_string(numbers[first]);
        if (last > first) text += '-' + std::to_string(numbers[last]);
        first = last + 1;
    }
    return text;
}

std::string list_text(const std::vector<std::string>& items, std::size_t max_shown) {
    std::set<std::string_view> seen;
    std::vector<std::string> shown;
    for (const std::string& item : items) {
        if (seen.insert(item).second && shown.size() < max_shown) shown.push_back(item);
    }
    if (seen.size() > shown.size()) shown.push_back(fmt::format("{} more", seen.size() - shown.size()));
    std::string text;
    for (std::size_t i = 0; i < shown.size(); ++i) {
        if (i > 0) text += i + 1 == shown.size() ? " and " : ", ";
        text += shown[i];
    }
    return text;
}

std::string count_text(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string duration_text(double duration) {
    if (duration < 0.95) return fmt::format("{:.1f} s", duration);
    if (duration < 120) return fmt::format("{:.0f} s", duration);
    if (duration < 7200) return fmt::format("{:.0f} min", duration / 60);
    return fmt::format("{:.1f} h", duration / 3600);
}

std::string precise_duration_text(double duration) {
    if (duration >= 100) return duration_text(duration);
    if (duration >= 0.9995) return fmt::format("{:.3g} s", duration);
    return duration < 5e-6 ? "0 ms"
                           : fmt::format("{:.{}f} ms", 1000 * duration,
                                         duration < 0.001 ? 2
                                         : duration < 0.1 ? 1
                                                          : 0);
}

std::string table_text(const TableRows& rows) {
    constexpr std::size_t max_column_width = 48;
    std::vector<std::size_t> widths;
    for (const auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t column = 0; column < row.size(); ++column)
            widths[column] = std::max(widths[column], std::min(row[column].size(), max_column_width));
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (std::size_t column = 0; column < row.size(); ++column) {
            line += printable(row[column]);
            line.append(2 + widths[column] - std::min(widths[column], row[column].size()), ' ');
        }
        text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    }
    return text;
}

}  // namespace nccl_diag
