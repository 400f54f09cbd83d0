#pragma once

#include <sys/types.h>

#include <string>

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

    const std::string& path() const { return path_; }

    /// A backlog that has grown too large is skipped.
    LogPiece read();

    /// The file's size, now.
    off_t size() const;

  private:
    bool open_file();

    std::string path_;
    Descriptor file_;
    off_t offset_ = 0;
    std::string last_bytes_;  ///< Those before `offset_`. If they change, the file has been begun again.
};

}  // namespace nccl_diag
