#pragma once

#include <algorithm>

#include "protocol/messages.h"

namespace nccl_diag {

/// When an agent reports: at every heartbeat, or less often in a large step.
class ReportSchedule {
  public:
    explicit ReportSchedule(int task_count) : task_count_(task_count), lag_(lag_for(task_count)) {}

    Seconds lag() const { return lag_; }

    /// The task's ranks, which stand for every task's, and when any of them last advanced.
    void note(int ranks, Moment advanced_at) {
        lag_ = std::max(lag_, lag_for(static_cast<double>(task_count_) * ranks));
        advanced_at_ = advanced_at;
    }

    /// At a heartbeat. The end of a wait is told at once, lest the collector go on counting it.
    bool is_due(Moment now) const {
        const bool wait_is_over = was_waiting_ && advanced_at_ > reported_at_;
        // The next heartbeat would be too late.
        return lag_ == 0 || now - reported_at_ > lag_ + slack || wait_is_over;
    }

    void reported(Moment now) {
        reported_at_ = now;
        was_waiting_ = now - advanced_at_ >= heartbeat_period + lag_;
    }

  private:
    /// Heartbeats come a little late, and that must not make a report a whole heartbeat early.
    static constexpr Seconds slack = 0.05;

    int task_count_;
    Seconds lag_;
    Moment advanced_at_;
    Moment reported_at_;
    bool was_waiting_ = false;
};

}  // namespace nccl_diag
