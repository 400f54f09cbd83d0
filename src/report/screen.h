#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

/// Text reports count their rows as a terminal of this width wraps them.
inline constexpr std::size_t screen_columns = 120;

/// Printable, and at most `columns` long: "..." stands for the end that does not fit.
std::string start_of(std::string_view text, std::size_t columns);

/// The same, but "..." stands for the start.
std::string end_of(std::string_view text, std::size_t columns);

/// How many rows whole lines take.
std::size_t rows_of(std::string_view text);

/// The lines, indented and printable, in at most `rows` rows. The longest are cut first; with more lines
/// than rows, the last row counts those left out.
std::string fitted(const std::vector<std::string>& lines, std::size_t rows);

}  // namespace nccl_diag
