#pragma once

#include <atomic>
#include <string>

#include "collector/console.h"

namespace nccl_diag {

/// Keeps the step's metrics in a file for node_exporter, on a thread of its own.
class MetricsFile {
  public:
    /// With no folder it does nothing.
    MetricsFile(std::string folder, const std::string& step);

    bool is_due(Moment now) const { return !folder_.empty() && now >= due_at_ && writer_.drain(0); }
    void write(const JobSummary& summary, Moment now);
    void remove();

  private:
    std::string folder_;
    std::string path_;
    Moment due_at_;
    std::shared_ptr<std::atomic<bool>> has_complained_ = std::make_shared<std::atomic<bool>>();
    Worker writer_;
};

}  // namespace nccl_diag
