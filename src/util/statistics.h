#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace nccl_diag {

/// The value that `share` of the items' values lie below; 0 if there are none. It is always one of the
/// values, so of an even number the median is the upper one.
template <class Items, class Value = std::identity>
double quantile(const Items& items, double share, Value value = {}) {
    std::vector<double> values;
    if constexpr (requires { items.size(); }) values.reserve(items.size());
    for (const auto& item : items) {
        values.insert(values.end(), static_cast<double>(std::invoke(value, item)));
    }
    if (values.empty()) return 0;
    const auto place = std::min(std::ssize(values) - 1, static_cast<std::ptrdiff_t>(share * values.size()));
    std::ranges::nth_element(values, values.begin() + place);
    return values[place];
}

template <class Items, class Value = std::identity>
double median(const Items& items, Value value = {}) {
    return quantile(items, 0.5, value);
}

/// 0 if there are none.
template <class Items, class Value = std::identity>
double mean(const Items& items, Value value = {}) {
    double sum = 0;
    double count = 0;
    for (const auto& item : items) {
        sum += static_cast<double>(std::invoke(value, item));
        ++count;
    }
    return count == 0 ? 0 : sum / count;
}

}  // namespace nccl_diag
