#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

/// Each as LENGTH:TEXT, so that a list of any texts fits in one environment variable.
inline std::string counted_texts(const std::vector<std::string>& texts) {
    std::string record;
    for (const std::string& text : texts) {
        record.append(std::to_string(text.size())).append(":").append(text);
    }
    return record;
}

/// Stops at the first that is not whole.
inline std::vector<std::string> uncounted_texts(std::string_view record) {
    std::vector<std::string> texts;
    for (;;) {
        std::size_t size = 0;
        const auto [colon, error] = std::from_chars(record.begin(), record.end(), size);
        record.remove_prefix(colon - record.begin());
        if (error != std::errc{} || !record.starts_with(':') || size >= record.size()) return texts;
        texts.emplace_back(record.substr(1, size));
        record.remove_prefix(size + 1);
    }
}

}  // namespace nccl_diag
