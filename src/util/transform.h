#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

/// What `function`, which may be a pointer to a member, gives for each of `items`.
template <class Items, class Function>
auto transformed(const Items& items, Function function) {
    std::vector<std::decay_t<decltype(std::invoke(function, *items.begin()))>> results;
    results.reserve(items.size());
    for (const auto& item : items)
        results.push_back(std::invoke(function, item));
    return results;
}

inline std::string with_replaced(std::string_view text, char letter, std::string_view replacement) {
    std::string result;
    for (std::size_t at = 0; (at = text.find(letter)) != std::string_view::npos; text.remove_prefix(at + 1))
        result.append(text.substr(0, at)).append(replacement);
    return result.append(text);
}

}  // namespace nccl_diag
