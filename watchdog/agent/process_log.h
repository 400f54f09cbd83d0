#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "agent/log_file.h"
#include "logs/formats/nccl_log.h"

namespace nccl_diag {

/// Turns one process's NCCL log into evidence. It comes from the probe's copy or else, if the user has set
/// NCCL_DEBUG_FILE, from that file.
class ProcessLog {
  public:
    explicit ProcessLog(int pid);

    /// Follows the file that this value of NCCL_DEBUG_FILE names, if any.
    void follow(const std::string& pattern);

    /// Takes the probe's copy, after which no file is followed.
    void take_copy(LogPiece piece);
    void read_file();

    /// True if there were lines since the last call.
    bool absorb(Process& process, Moment now);

    /// There is more to read.
    bool behind() const { return behind_; }
    /// How much of the file there is, which the process has written for NCCL and not as its own work.
    off_t size() const { return file_ ? file_->size() : 0; }
    std::vector<std::string> tail() const { return {tail_.begin(), tail_.end()}; }

    /// The process has gone.
    void close();

  private:
    void add(const LogPiece& piece);
    std::string expanded(const std::string& pattern) const;
    bool is_own(const NcclLine& line) const;

    int pid_;
    int inner_pid_;
    std::string pattern_;
    std::optional<LogFile> file_;
    std::string partial_line_;
    std::vector<std::string> lines_;
    std::deque<std::string> tail_;
    bool copied_ = false;
    bool behind_ = false;
    bool own_line_seen_ = false;
};

}  // namespace nccl_diag
