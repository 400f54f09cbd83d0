#pragma once

#include <array>
#include <deque>

#include "logs/assemble/parse_state.h"

namespace nccl_diag::logs {

/// Follows what the program itself prints in one file: its steps, its last lines, and whether it went on
/// after an error or after saying that it had finished.
class ProgramOutput {
  public:
    /// A line that reports progress, and the stamp of its prefix.
    void add_step(std::string_view text, std::uint64_t number, const std::optional<Seconds>& time);
    /// A line that says nothing known. One that speaks of an error is no sign of work.
    void add_other(std::string_view text, std::uint64_t number, bool is_work = true);
    /// Any line but NCCL's INFO, without its prefixes. It comes here before it comes to those above.
    void add_last(std::string_view text, std::uint64_t number, const std::optional<Seconds>& time) {
        last_lines_.add(text, number, time);
    }
    /// Call it before the text of those lines goes. Of a block of lines, only the last few need be copied.
    void copy_lines() {
        steps_.copy_lines();
        last_lines_.copy_lines();
    }
    /// The job is being ended, so that later lines say nothing of whether it was at work.
    void mark_end(const ParseState& parsed);

    /// Whether a step comes so long after the last that it cannot have waited in a buffer of the same run.
    bool follows_a_pause(std::string_view step, std::optional<Seconds> time) const;

    bool has_steps() const { return done_.steps != 0; }

    /// Keeps an event until the file's end shows whether the job survived it.
    void hold(PendingEvent pending);

    /// Adds the held events, the last lines and the last step. `first_event` is the file's first in `parsed`.
    void finish(ParseState& parsed, std::size_t first_event);

  private:
    /// How much the program has printed.
    struct Amount {
        std::uint64_t steps = 0;
        std::uint64_t step_bytes = 0;
        std::uint64_t other_lines = 0;
    };

    struct Held {
        PendingEvent pending;
        Amount before;
    };

    /// The latest lines.
    struct Ring {
        static constexpr std::size_t size = 128;
        static constexpr std::size_t max_length = 200;

        struct Line {
            std::string_view text;  ///< The caller's, until it has been copied.
            std::string copy;
            std::uint64_t number = 0;
            std::optional<Seconds> time;
            bool is_own = false;  ///< It is the program's, and no message of a launcher or a library.
        };

        void add(std::string_view text, std::uint64_t number, const std::optional<Seconds>& time) {
            Line& line = lines[added++ % size];
            line.text = text.substr(0, max_length);
            line.number = number;
            line.time = time;
            line.is_own = false;
        }
        void copy_lines() {
            for (copied = std::max(copied, added - count()); copied < added; ++copied) {
                Line& line = lines[copied % size];
                line.text = line.copy = line.text;
            }
        }
        void mark_own() { lines[(added - 1) % size].is_own = true; }
        std::size_t count() const { return std::min(added, size); }
        /// 0 is the latest.
        const Line& back(std::size_t age) const { return lines[(added - 1 - age) % size]; }

        std::array<Line, size> lines;
        std::size_t added = 0;
        std::size_t copied = 0;
    };

    bool went_on_after(const Held& held) const;
    static Rhythm rhythm_of(const Ring& ring, const std::string& file);

    Amount done_;
    std::deque<Held> held_;
    Ring steps_;
    Ring last_lines_;
    std::optional<Rhythm> lines_before_end_;
    std::uint64_t end_line_ = 0;
    bool ends_in_a_step_ = false;
};

}  // namespace nccl_diag::logs
