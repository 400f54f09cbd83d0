#pragma once

#include <cstdint>

namespace nccl_diag {

/// Says on stderr how much has been read, once that has taken a second: in one line on a terminal, which it
/// then wipes, and every few seconds otherwise.
class Progress {
  public:
    /// `total` is in bytes, and 0 if unknown.
    explicit Progress(std::uint64_t total);
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() { clear(); }

    void show(std::uint64_t done);
    void clear();

  private:
    std::uint64_t total_;
    double due_;
    bool on_terminal_;
    bool shown_ = false;
};

}  // namespace nccl_diag
