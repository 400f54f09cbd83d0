#pragma once

#include <cstdint>
#include <string_view>

#include "logs/input/byte_source.h"

namespace nccl_diag {

inline constexpr std::size_t max_log_line_length = std::size_t{1} << 20;

class LineSink {
  public:
    virtual ~LineSink() = default;
    /// A line that is not empty, without colours, NULs or its line end. What a progress bar overwrote comes
    /// as lines of the same number. `cut` says that the input ended before the line did.
    virtual void line(std::string_view text, std::uint64_t number, bool cut) = 0;
    /// All but the end of this line has been skipped.
    virtual void too_long(std::uint64_t number) = 0;
    /// Called after each block of input.
    virtual void progress() = 0;
};

/// Its memory does not grow with the input. If the source throws, `sink` has had the lines before that.
void split_lines(ByteSource& source, LineSink& sink);

}  // namespace nccl_diag
