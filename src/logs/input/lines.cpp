#include "logs/input/lines.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

namespace nccl_diag {
namespace {

/// Small enough to stay in the processor's cache while it is searched.
constexpr std::size_t line_block_size = std::size_t{128} << 10;
/// A message that was written into an endless progress bar stands at its end.
constexpr std::size_t kept_of_long_line = 4096;
/// Text that was copied from a web page has these.
constexpr std::string_view no_break_space = "\xc2\xa0";
constexpr std::size_t npos = std::string_view::npos;

/// The length of the terminal sequence that `text` begins with.
std::size_t escape_length(std::string_view text) {
    if (text.size() < 2 || text[1] != '[') return 1;
    std::size_t end = 2;
    while (end < text.size() && text[end] >= '0' && text[end] <= '?')
        ++end;
    return std::min(end + 1, text.size());
}

bool needs_cleaning(std::string_view text) {
    return text.find('\x1b') != npos || text.find('\0') != npos || text.find(no_break_space) != npos;
}

class Splitter {
  public:
    explicit Splitter(LineSink& sink) : sink_(sink) {}

    /// Returns what follows the last line feed.
    std::string_view take_lines(std::string_view text) {
        has_line_feeds_ = true;
        const bool may_need_cleaning = needs_cleaning(text);
        const bool returns = text.find('\r') != npos;
        for (std::size_t end = 0; (end = text.find('\n')) != npos; text.remove_prefix(end + 1), ++number_) {
            if (may_need_cleaning || returns)
                clean_and_take(text.substr(0, end), may_need_cleaning, false);
            else if (end != 0)
                sink_.line(text.substr(0, end), number_, false);
        }
        return text;
    }

    /// For a line that does not fit the buffer. Returns the part of it to keep.
    std::string_view shorten(std::string_view text) {
        if (const std::size_t last = text.rfind('\r'); last != npos) {
            clean_and_take(text.substr(0, last + 1), true, false);
            return text.substr(last + 1);
        }
        if (reported_ != number_) sink_.too_long(reported_ = number_);
        return text.substr(text.size() - kept_of_long_line);
    }

    void clean_and_take(std::string_view text, bool may_need_cleaning, bool cut) {
        if (may_need_cleaning && needs_cleaning(text)) text = cleaned(text);
        for (std::size_t end = 0; (end = text.find('\r')) != npos; text.remove_prefix(end + 1)) {
            if (end != 0) sink_.line(text.substr(0, end), number_, false);
            if (!has_line_feeds_) ++number_;
        }
        if (!text.empty()) sink_.line(text, number_, cut);
    }

  private:
    std::string_view cleaned(std::string_view text) {
        clean_.clear();
        while (!text.empty()) {
            const std::size_t plain =
                std::ranges::find_if(text, [](char letter) { return letter == '\x1b' || letter == '\xc2'; }) -
                text.begin();
            clean_.append(text.substr(0, plain));
            text.remove_prefix(plain);
            if (text.starts_with('\xc2')) {
                const bool space = text.starts_with(no_break_space);
                clean_ += space ? ' ' : text.front();
                text.remove_prefix(space ? no_break_space.size() : 1);
            } else if (!text.empty()) {
                text.remove_prefix(escape_length(text));
            }
        }
        if (clean_.find('\0') != npos) std::erase(clean_, '\0');
        return clean_;
    }

    LineSink& sink_;
    std::string clean_;
    /// In a file without them, a carriage return ends a line. Otherwise it only draws a progress bar again.
    bool has_line_feeds_ = false;
    std::uint64_t number_ = 1;
    std::uint64_t reported_ = 0;
};

}  // namespace

void split_lines(ByteSource& source, LineSink& sink) {
    Splitter splitter(sink);
    const auto buffer = std::make_unique_for_overwrite<char[]>(max_log_line_length + line_block_size);
    if (source.peek(3) == "\xef\xbb\xbf") source.read(buffer.get(), 3);
    std::size_t held = 0;
    while (const std::size_t count = source.read(buffer.get() + held, line_block_size)) {
        std::string_view rest(buffer.get(), held + count);
        // Searching only the new bytes keeps a long line from being searched again and again.
        if (rest.find('\n', held) != npos) rest = splitter.take_lines(rest);
        while (rest.size() > max_log_line_length)
            rest = splitter.shorten(rest);
        std::memmove(buffer.get(), rest.data(), rest.size());
        held = rest.size();
        sink.progress();
    }
    splitter.clean_and_take({buffer.get(), held}, true, true);
}

}  // namespace nccl_diag
