#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "posix/descriptor.h"

namespace nccl_diag {

/// Follows a log that another process writes, and may truncate.
class LogFile {
  public:
    /// The part of an `owned` file that has been read is freed. Any other is never changed.
    LogFile(std::string path, bool owned) : path_(std::move(path)), owned_(owned) {}

    const std::string& path() const { return path_; }
    bool owned() const { return owned_; }

    /// The next whole lines, without their ends: a bounded amount, each of bounded length.
    std::vector<std::string> read_lines();

    /// The file's size, now.
    off_t size() const;

    /// The last read_lines() left some for the next.
    bool behind() const { return behind_; }

    /// Gives up a backlog that has grown too large to keep. Returns the bytes lost.
    off_t skip_backlog();

  private:
    bool open_file();
    void free_what_was_read();

    std::string path_;
    bool owned_;
    Descriptor file_;
    off_t offset_ = 0;
    off_t freed_ = 0;
    std::string last_bytes_;  ///< Those before `offset_`. If they change, the file has been begun again.
    std::string partial_;
    bool behind_ = false;
};

}  // namespace nccl_diag
