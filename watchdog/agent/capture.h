#pragma once

#include "agent/task_monitor.h"
#include "host/stacks.h"

namespace nccl_diag {

/// Takes the ranks' stacks and reads the GPUs, in children, one round at a time. A round without stacks is
/// made once, soon after NCCL is first used, as the baseline for the GPUs' error counts.
class Capturer {
  public:
    explicit Capturer(TaskMonitor& monitor) : monitor_(monitor) {}

    /// Asks for stacks: for the collector's Capture of that number, or else for the agent's own use.
    void request(std::optional<std::uint64_t> number = {});
    std::uint64_t last_answered() const { return answered_; }
    bool is_taking_stacks() const { return gpu_reader_ && with_stacks_; }
    bool is_idle() const { return !wanted_ && !gpu_reader_; }

    void watch(PollSet& polled) const;
    /// Records a round whose children have all answered or run out of time, and starts the next if one is
    /// due. It calls `refresh` before it records stacks, and then returns true. It never waits.
    bool advance(Moment now, const std::function<void()>& refresh);
    void cancel();

  private:
    void start(bool with_stacks);
    bool finished();
    void record_stacks();
    void record_gpus(Moment now);

    TaskMonitor& monitor_;
    bool wanted_ = false;
    std::uint64_t requested_ = 0;
    std::uint64_t begun_ = 0;
    std::uint64_t answered_ = 0;
    std::optional<Moment> baseline_due_;
    bool gpus_read_ = false;

    std::unique_ptr<Child> gpu_reader_;  ///< Null between rounds.
    std::map<int, StackCapture> stack_captures_;
    std::map<int, std::unique_ptr<Child>> group_readers_;
    bool with_stacks_ = false;
    Moment began_at_;
};

}  // namespace nccl_diag
