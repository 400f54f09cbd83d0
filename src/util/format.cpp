#include "util/format.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace nccl_diag {

std::string ranges_text(std::vector<int> numbers, std::size_t most) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::string text;
    for (std::size_t first = 0, written = 0; first < numbers.size(); ++written) {
        if (written > 0) text += ',';
        if (written == most) return text + "...";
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

std::string list_text(const std::vector<std::string>& items, std::size_t most) {
    std::set<std::string_view> seen;
    std::vector<std::string> shown;
    for (const std::string& item : items) {
        if (seen.insert(item).second && shown.size() < most) shown.push_back(item);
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

}  // namespace nccl_diag
