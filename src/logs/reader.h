#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "evidence/step.h"

namespace nccl_diag {

namespace logs {
class ParseState;
}

/// Merges the logs and dumps of one job into evidence.
class LogReader {
  public:
    struct Listener {
        /// Something was left unread. The line begins with the file's name.
        std::function<void(const std::string& line)> problem;
        /// Called often with the bytes taken from the present file.
        std::function<void(std::uint64_t bytes)> progress;
    };

    explicit LogReader(Listener listener);
    ~LogReader();

    /// "-" is standard input. A file's content says what it is. Of those that were only `found` in a folder,
    /// the ones that are neither logs nor dumps are passed over in silence. False if nothing of it was read.
    bool read(const std::string& path, bool found = false);

    /// Reads one line that stands in no file, such as Slurm's account of the job.
    void read_line(const std::string& source, std::string_view text);

    /// Call once, after the last file.
    Evidence finish();

  private:
    Listener listener_;
    std::unique_ptr<logs::ParseState> parsed_;
};

}  // namespace nccl_diag
