#pragma once

#include <string>
#include <vector>

#include "logs/formats/nccl_log.h"
#include "logs/formats/reading.h"
#include "logs/input/line_pipeline.h"

namespace nccl_diag::logs {

/// Takes the lines of one text file apart, and enters what they say in the casebook.
class JobLog {
  public:
    explicit JobLog(ParseState& parsed) : parsed_(parsed) {}

    void take(std::span<const ParsedLine> lines);
    void finish() { state_.ras.finish(parsed_); }

    bool heard_nccl() const { return state_.last_process >= 0; }

    std::uint64_t long_lines = 0;
    std::uint64_t first_long_line = 0;
    bool too_many_processes = false;

  private:
    void take_batch(std::span<const ParsedLine> lines);
    void take_line(std::string_view text, bool cut);
    /// Nearly all of a large log is connections, calls and lines that tell nothing new. False for any other.
    bool take_bulk(int index, const NcclLine& line);
    /// Notes that the witness spoke. True if nothing more need be done with the line.
    bool take_quickly(int index, const NcclLine& line, bool cut);
    void learn_route(Pulse& pulse, std::string_view message);
    void take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                   bool cut);
    void take_other(std::string_view text, Prefixes prefixes, bool cut);
    void take_piece(std::string_view text, const Prefixes& prefixes, bool cut);
    void mark(LoggedProcess& logged, std::string_view message, bool progress) const;
    Moment moment(const Prefixes& prefixes);

    ParseState& parsed_;
    FileState state_;
    std::uint64_t number_ = 0;
    std::optional<Seconds> latest_time_;
};

}  // namespace nccl_diag::logs
