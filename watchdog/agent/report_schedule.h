#pragma once

#include <algorithm>
#include <cmath>

#include "protocol/timing.h"

namespace nccl_diag {

/// When an agent reports: at every heartbeat, or less often in a large step.
class ReportSchedule {
  public:
    explicit ReportSchedule(int task_count) : task_count_(task_count), step_ranks_(task_count) {}

    bool is_large() const { return step_ranks_ > max_ranks_of_small_step; }
    /// How much longer than a heartbeat the agent may wait between updates.
    Seconds lag() const {
        return std::clamp(heartbeat_period * (std::sqrt(step_ranks_ / max_ranks_of_small_step) - 1), 0.0,
                          max_lag);
    }

    /// Takes this task's count of ranks, which every task is assumed to have, and when any of them last
    /// advanced.
    void note(int ranks, Moment advanced_at) {
        step_ranks_ = std::max(step_ranks_, static_cast<double>(task_count_) * ranks);
        advanced_at_ = advanced_at;
    }

    /// Called at each heartbeat. The end of a wait is due at once, or the collector would go on counting it.
    bool is_due(Moment now) const {
        const bool wait_is_over = was_waiting_ && advanced_at_ > reported_at_;
        // Otherwise an update is due when waiting for the next heartbeat would exceed the lag.
        return !is_large() || now - reported_at_ > lag() + slack || wait_is_over;
    }

    void reported(Moment now) {
        reported_at_ = now;
        was_waiting_ = now - advanced_at_ >= heartbeat_period + lag();
    }

  private:
    /// Heartbeats come a little late, and that must not make a report a whole heartbeat early.
    static constexpr Seconds slack = 0.05;
    static constexpr double max_ranks_of_small_step = 1024;

    int task_count_;
    double step_ranks_;
    Moment advanced_at_;
    Moment reported_at_;
    bool was_waiting_ = false;
};

}  // namespace nccl_diag
