#pragma once

#include <sys/types.h>

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "logs/formats/nccl_log.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// The next part of a log, which is of bounded size.
struct LogPiece {
    std::string bytes;
    bool after_gap = false;  ///< It does not continue the piece before.
    bool more = false;       ///< There is more to read at once.
};

inline constexpr std::size_t max_log_piece = 128 << 10;

/// Follows a log that another process writes, and may truncate. It never changes the file.
class LogFile {
  public:
    explicit LogFile(std::string path) : path_(std::move(path)) {}

    /// A backlog that has grown too large is skipped.
    LogPiece read();

    /// The file's size, now.
    off_t size() const;

  private:
    std::string path_;
    Descriptor file_;
    off_t offset_ = 0;
    std::string last_bytes_;  ///< The bytes before `offset_`. If they change, the file has been rewritten.
};

/// Turns one process's NCCL log into evidence. It comes from the probe's copy or else, if the user has set
/// NCCL_DEBUG_FILE, from that file.
class ProcessLog {
  public:
    explicit ProcessLog(int pid);

    /// Follows the file that this value of NCCL_DEBUG_FILE names, if any.
    void follow(const std::string& pattern);

    bool has_source() const { return copied_ || !pattern_.empty(); }
    /// Takes the probe's copy, after which no file is followed.
    void take_copy(LogPiece piece);
    void read_file();

    /// True if there were lines since the last call.
    bool absorb(Process& process, Moment now);

    /// There is more to read.
    bool behind() const { return behind_; }
    /// The file's size. The process wrote those bytes for NCCL, so they are not its own work.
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
