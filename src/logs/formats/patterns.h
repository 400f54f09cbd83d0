#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "util/strings.h"

namespace nccl_diag::logs {

/// What a pattern's parentheses matched, from 1. Group 0 is the whole match.
struct Groups {
    std::array<std::string_view, 8> texts;

    std::string_view operator[](std::size_t index) const { return texts.at(index); }
    template <typename Number = int>
    std::optional<Number> number(std::size_t index) const {
        return leading_int<Number>(texts.at(index));
    }
};

/// Regular expressions in RE2's syntax, all tried in one pass over the bytes.
class Patterns {
  public:
    explicit Patterns(const std::vector<const char*>& patterns);
    ~Patterns();

    struct Match {
        std::size_t index = 0;
        Groups groups;
    };
    /// The first of the patterns that occurs anywhere in `text`.
    std::optional<Match> find(std::string_view text) const;

  private:
    struct Compiled;
    std::unique_ptr<Compiled> compiled_;
};

}  // namespace nccl_diag::logs
