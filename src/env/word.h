#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag::env {

/// A word of a shell's command.
struct Word {
    std::string text;       ///< Unquoted and expanded, as far as that can be done without running anything.
    bool computed = false;  ///< Part of it is left as written.
    std::optional<std::vector<std::string>> elements;  ///< Of an array, or of an assignment to one.
};

using Words = std::span<const Word>;

/// A piece of a computed word, which is itself computed only if it holds an expansion.
Word piece_of_computed(std::string text);

/// The length of the $NAME, ${...}, $(...) or `...` with which `text` begins; 0 if it begins otherwise.
std::size_t expansion_length(std::string_view text);

/// The first of `letters` in `text` that is outside every expansion; npos if there is none.
std::size_t find_outside_expansions(std::string_view text, std::string_view letters);

/// The name in NAME=VALUE or NAME+=VALUE; empty if the word is no assignment.
std::string assigned_name(const Word& word);

/// The last part of a path.
std::string program_of(const Word& word);

/// Whether the program or options that the word stands for are known only once the script runs.
bool is_opaque(const Word& word);

}  // namespace nccl_diag::env
