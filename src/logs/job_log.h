#pragma once

#include <functional>
#include <string>
#include <vector>

#include "logs/lines.h"
#include "logs/nccl_log.h"
#include "logs/reading.h"

namespace nccl_diag::logs {

/// Takes the lines of one text file apart, and enters what they say in the casebook.
class JobLog : public LineSink {
  public:
    JobLog(Casebook& book, std::function<void()> on_progress)
        : book_(book), on_progress_(std::move(on_progress)) {}

    void line(std::string_view text, std::uint64_t number, bool cut) override;
    void too_long(std::uint64_t number) override;
    void progress() override { on_progress_(); }
    void finish() { state_.ras.finish(book_); }

    std::uint64_t long_lines = 0;
    std::uint64_t first_long_line = 0;
    bool too_many_processes = false;

  private:
    /// Lines of connections and of calls are nearly all of a large log. False if this is any other.
    bool take_bulk(Witness& witness, std::string_view message);
    void learn_route(Witness& witness, std::string_view message);
    void take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                   bool cut);
    void take_other(std::string_view text, Prefixes prefixes, bool cut);
    void take_piece(std::string_view text, const Prefixes& prefixes, bool cut);
    void mark(Witness& witness, std::string_view message, bool progress) const;
    Moment moment(const Prefixes& prefixes);

    Casebook& book_;
    std::function<void()> on_progress_;
    FileState state_;
    std::uint64_t number_ = 0;
    std::optional<Seconds> latest_time_;
};

}  // namespace nccl_diag::logs
