#pragma once

#include <functional>

#include "logs/formats/nccl_log.h"
#include "logs/formats/prefixes.h"
#include "logs/formats/quick_text.h"
#include "logs/formats/reading.h"
#include "logs/input/lines.h"

namespace nccl_diag::logs {

/// What one writer other than NCCL has put on a line.
struct Piece {
    Prefixes prefixes;
    std::string_view text;  ///< Without the prefixes, and without spaces at its end.
    std::uint64_t shape = 0;
};

/// For a line that holds no message of NCCL's. False if it is very long, or if several have written to it.
bool read_only_piece(std::string_view text, Piece& piece);

/// Takes the lines of one text file apart, and adds what they say to the ParseState.
class JobLog : public LineSink {
  public:
    JobLog(ParseState& into, std::function<void()> on_progress)
        : parsed(into), on_progress_(std::move(on_progress)), first_event_(into.events.size()) {}

    void line(std::string_view text, std::uint64_t number, bool cut) override {
        take(text, parse_nccl_line(text), number, cut);
        state.output.copy_lines();
    }
    void too_long(std::uint64_t number) override {
        if (long_lines++ == 0) first_long_line = number;
    }
    void progress() override { on_progress_(); }

    /// `nccl` is what parse_nccl_line() makes of `text`, and `known` the index of its process, or -1.
    void take(std::string_view text, std::optional<NcclLine> nccl, std::uint64_t number, bool cut,
              int known = -1);
    void take_piece(const Piece& piece, std::uint64_t number, bool cut);
    void finish() {
        state.ras.finish(parsed);
        state.output.finish(parsed, first_event_);
    }

    ParseState& parsed;
    FileState state;
    /// If set, is called with a process's index before a message of NCCL's is applied to that process.
    std::function<void(int)> before_process;
    std::uint64_t long_lines = 0;
    std::uint64_t first_long_line = 0;
    bool too_many_processes = false;

  private:
    void take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                   bool cut);
    void take_facts(const NcclLine& line, LoggedProcess& logged, const Prefixes& prefixes);
    void take_other(std::string_view text, Prefixes prefixes, bool cut);
    void take_time(const NcclLine& line, const Prefixes& prefixes);
    void mark_key_lines(LoggedProcess& logged, std::string_view message, bool progress) const;

    std::function<void()> on_progress_;
    std::size_t first_event_;
    std::uint64_t number_ = 0;
    std::optional<Seconds> latest_time_;
};

/// False if another writer's line has surely not been written into this message of NCCL's.
bool may_be_spliced(std::string_view message);

/// Whether what stands before a line's host is about as long as usual, and so holds no other writer's text.
inline bool is_usual_label(std::string_view lead_in, int usual_length) {
    return usual_length >= 0 && std::abs(std::ssize(lead_in) - usual_length) <= 4;
}

/// Ray prints one line for many that are alike, and ends it with "[repeated 7x across cluster]".
inline bool stands_for_many(std::string_view text) {
    return ends(text, "x across cluster]");
}

/// "AllReduce: opCount 0 sendbuff ...".
inline bool is_call(std::string_view message) {
    const std::size_t colon = message.substr(0, 24).find(':');
    return colon != std::string_view::npos && begins(message.substr(colon), ": opCount ");
}

inline bool is_retry(std::string_view message) {
    // Few messages have a 'y', so that is searched for first.
    return has(message, "y") && has(message, "retrying");
}

}  // namespace nccl_diag::logs
