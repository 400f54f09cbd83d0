#pragma once

#include "evidence/process.h"
#include "util/descriptor.h"

namespace nccl_diag::bench {

/// NCCL says which transport it chose only in its log, so this takes the log into memory. Make it before any
/// call to NCCL.
class NcclLogCapture {
  public:
    NcclLogCapture();

    LogFacts facts() const;

    /// Gives the user, on stderr, the warnings; or all of it if their NCCL_DEBUG asked for that.
    void forward() const;

  private:
    std::string path() const;
    std::vector<std::string> whole_lines() const;

    Descriptor file_;
    bool wanted_ = false;
};

/// The rate in Gb/s of the adapters that `ranks` ranks on this node can use; 0 if unknown.
double link_gigabits(const LogFacts& log, std::size_t ranks);

}  // namespace nccl_diag::bench
