#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

/// The non-empty pieces of `text` between any of `separators`.
std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators);

/// The number that `text` starts with, after any blanks.
std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10);

/// The rest of the first line that starts with `label`; empty if there is none.
std::string_view labelled_text(std::string_view text, std::string_view label);

/// The names in a folder, sorted; none if it cannot be read.
std::vector<std::string> folder_entries(const std::string& path);

/// Where a symbolic link points; empty if it cannot be read.
std::string link_target(const std::string& path);

}  // namespace nccl_diag
