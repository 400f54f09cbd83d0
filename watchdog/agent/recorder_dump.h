#pragma once

#include <memory>
#include <vector>

#include "agent/process_tree.h"
#include "util/child.h"

namespace nccl_diag {

/// Asks the job's own recorders about a stall, in children, and keeps their answers in the step's folder.
class RecorderDump {
  public:
    enum class Recorder { ras, flight_recorder };

    /// Only `pids` are asked, unless that is empty.
    RecorderDump(const AgentOptions& options, const ProcessTree& tree, Recorder recorder,
                 const std::vector<int>& pids = {});

    /// Never waits. True once every child has ended or run out of time.
    bool finished();

  private:
    std::vector<std::unique_ptr<Child>> children_;
};

}  // namespace nccl_diag
