#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "evidence/frames.h"

namespace nccl_diag::logs {

/// What stood above an exception's own line.
struct Traceback {
    std::vector<Frame> frames;  ///< Outermost first. Empty if two writers' lines were mixed.
    bool has_frames = false;
    bool is_uncaught = false;    ///< It reaches to the top of the program, and not only to a handler.
    bool is_ignored = false;     ///< Python prints these for destructors and exit handlers, and goes on.
    bool in_rendezvous = false;  ///< It goes through PyTorch's rendezvous.
    bool is_mixed = false;
};

/// Follows Python's tracebacks in one file, in which several processes may be printing theirs at once.
class Tracebacks {
  public:
    /// A writer is a stream, and the rank that PyTorch's prefix gives or -1.
    using Writer = std::pair<int, int>;

    void begin(Writer writer);
    /// The line before a traceback may say that it was ignored, or that it ended its process.
    void announce(Writer writer, bool is_ignored);

    /// Gives the traceback that this line ends, if it is the line of an exception.
    std::optional<Traceback> take(Writer writer, std::string_view text) {
        return open_.empty() ? std::nullopt : take_while_open(writer, text);
    }

  private:
    struct Open {
        Traceback traceback;
        int other_lines = 0;
    };

    std::optional<Traceback> take_while_open(Writer writer, std::string_view text);
    Open* open(Writer writer);

    std::map<Writer, Open> open_;
};

/// "torch.OutOfMemoryError" for a line that may be an exception's; otherwise empty.
std::string_view exception_class(std::string_view text);

}  // namespace nccl_diag::logs
