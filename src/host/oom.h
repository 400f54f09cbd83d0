#pragma once

#include <cstdint>
#include <string>

namespace nccl_diag {

/// Counts the OOM killer's victims in a process's memory cgroup or, if it has none, on the whole node.
class OomCounter {
  public:
    explicit OomCounter(int pid, const std::string& root = {});

    std::uint64_t kills() const;

  private:
    std::string path_;
};

}  // namespace nccl_diag
