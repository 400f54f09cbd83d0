#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/strings.h"

namespace nccl_diag::env {

/// Takes what precedes the first `separator`, and that separator, off `text`.
inline std::string_view take_until(std::string_view& text, char separator) {
    const auto piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    return piece;
}

/// Whether its lines end in carriage returns alone.
bool has_only_returns(std::string_view text);
bool is_variable_name(std::string_view text);

/// Without quotes, straight or curly, and without blanks at its ends: what its author probably meant.
std::string unquoted(std::string_view text);

/// The number behind "true", "4M", "1e6", "1,000" or "010".
std::optional<long long> intended_number(const std::string& value);

/// Harmless in a terminal, and shortened if it is very long.
std::string shown(std::string_view text);

/// Whether they differ by at most one letter, or two that are swapped.
bool is_one_typo_from(std::string_view word, std::string_view other);

/// The candidate that `word` is most likely a typo for, whatever its case; empty if none is close.
std::string_view nearest(std::string_view word, const std::vector<std::string_view>& candidates);

}  // namespace nccl_diag::env
