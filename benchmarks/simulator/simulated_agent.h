#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/collector_link.h"
#include "agent/delta.h"
#include "agent/report_schedule.h"
#include "job.h"

namespace nccl_diag::simulator {

/// The agent's own link, pace and deltas, around a task that does not exist.
class SimulatedAgent {
  public:
    SimulatedAgent(const Job& job, int task, const std::string& collector, const std::string& key);

    void watch(PollSet& polled) const { link_.watch(polled); }
    void turn(const PollSet& polled, Moment now);
    bool connected() const { return link_.connected(); }

  private:
    void handle(const Message& message, Moment now);
    void publish(Moment now);

    const Job* job_;
    Task task_;
    CollectorLink link_;
    Delta delta_;
    ReportSchedule schedule_;
    int connection_number_ = 0;
    Moment heartbeat_at_;
    bool urgent_ = false;
    bool setup_unsent_ = false;
    bool detail_ = false;
    bool full_state_ = false;
    std::uint64_t last_step_ = 0;
    std::uint64_t capture_asked_ = 0;
    std::uint64_t capture_answered_ = 0;
    Moment capture_done_at_;
    std::vector<std::optional<Stacks>> stacks_;  ///< By local rank.
};

}  // namespace nccl_diag::simulator
