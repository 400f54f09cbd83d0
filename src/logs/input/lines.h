#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "logs/input/byte_source.h"

namespace nccl_diag {

inline constexpr std::size_t max_log_line_length = std::size_t{1} << 20;

inline constexpr std::size_t lines_per_batch = 32;

class LineSink {
  public:
    virtual ~LineSink() = default;
    /// Without colours, NULs or its end. What a progress bar overwrote comes as lines of the same number.
    /// `cut` says that the input ended before the line did.
    virtual void line(std::string_view text, std::uint64_t number, bool cut) = 0;
    /// Whole lines that needed no cleaning, numbered from `first`.
    virtual void lines(std::span<const std::string_view> texts, std::uint64_t first) {
        for (const std::string_view text : texts) {
            line(text, first++, false);
        }
    }
    /// All but the end of this line has been skipped.
    virtual void too_long(std::uint64_t number) = 0;
    /// Called after each block.
    virtual void progress() = 0;
};

/// Holds one line at most. If the source throws, the lines before that have been handed on.
void split_lines(ByteSource& source, LineSink& sink);

}  // namespace nccl_diag
