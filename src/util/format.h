#pragma once

#include <string>
#include <string_view>
#include <vector>

// Numbers, lists and tables, as messages write them.
namespace nccl_diag {

/// "0-92,94-127", cut short with "..." after `max_shown` ranges.
std::string ranges_text(std::vector<int> numbers, std::size_t max_shown = 12);

/// "n1, n2 and n3", or "n1, n2, n3 and 5 more". Repeats are dropped.
std::string list_text(const std::vector<std::string>& items, std::size_t max_shown = 4);

/// "1 rank", "3 ranks".
std::string count_text(std::size_t count, std::string_view noun);

/// "10 s", "30 min", "2.5 h".
std::string duration_text(double duration);

/// "0.42 ms", "310 ms", "1.25 s".
std::string precise_duration_text(double duration);

using TableRows = std::vector<std::vector<std::string>>;

/// Printable, in aligned columns.
std::string table_text(const TableRows& rows);

}  // namespace nccl_diag
