#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/capture.h"
#include "agent/collector_link.h"
#include "agent/connect_test.h"
#include "agent/delta.h"
#include "agent/devices.h"
#include "agent/process_tree.h"
#include "agent/recorder_dump.h"
#include "agent/remaining_processes.h"
#include "agent/report_schedule.h"
#include "agent/self_resume_timer.h"
#include "agent/setup_check.h"
#include "agent/signals.h"
#include "agent/terminator.h"

namespace nccl_diag {

/// Watches one task and reports on it, in one thread that waits only in poll().
class Agent {
  public:
    explicit Agent(AgentOptions options);

    /// Returns when the task has ended and that has been reported.
    void run();

  private:
    bool task_runs();
    void turn(Moment latest);
    void turn_until(const std::function<bool()>& done, Seconds limit);
    PollSet wait(Moment latest) const;
    void notice_gap(Moment now);
    void read_exit_status(Moment now);
    void converse(const PollSet& polled, Moment now);
    void handle(Message& message, Moment now);
    void tend_end_request(Moment now);
    void set_detail(bool on, Moment now);
    void refresh(Moment now);
    void give_up_on_corrupt_ledger();
    void measure(Moment now);
    void tend_capture(Moment now);
    void tend_network(const PollSet& polled, Moment now);
    void tend_saver();
    void tend_own_evidence(Moment now);
    void publish(bool goodbye);
    void save_last_evidence();
    void finish();
    bool used_nccl() const;
    Evidence own_evidence(bool over) const;

    AgentOptions options_;
    Signals signals_;
    SelfResumeTimer resume_timer_;
    Moment began_at_;
    SetupCheck setup_check_;
    ProcessTree tree_;
    RemainingProcesses remaining_;
    CollectorLink link_;
    Descriptor exit_socket_;
    Devices devices_;
    Task task_;  ///< Without its processes, events and setup.
    Delta delta_;
    ReportSchedule schedule_;
    int connection_number_ = 0;

    Moment awake_at_;
    Moment resumed_at_;
    Moment look_at_;
    Moment fast_poll_until_;
    Moment measure_at_;
    Moment heartbeat_at_;
    bool urgent_ = false;
    bool setup_unsent_ = false;
    bool woke_ = false;
    bool heard_exit_ = false;
    bool said_goodbye_ = false;
    bool gave_up_ = false;

    std::optional<Moment> detail_since_;
    bool full_state_ = false;
    std::optional<ConnectTestListener> listener_;
    std::optional<ConnectAttempts> attempts_;
    std::optional<Terminate> end_request_;  ///< It waits for the flight recorder.
    std::optional<RecorderDump> last_dumps_;
    Moment dumps_due_at_;
    std::optional<Terminator> terminator_;
    bool all_ended_ = false;

    std::optional<CaptureRound> round_;
    bool stacks_wanted_ = false;
    std::uint64_t capture_asked_ = 0;
    std::uint64_t capture_begun_ = 0;
    std::uint64_t capture_answered_ = 0;
    std::optional<Moment> gpu_baseline_at_;
    bool gpus_read_ = false;

    enum class StallRecord { none, awaiting_stacks, saved } stall_record_ = StallRecord::none;
    int stalls_saved_ = 0;
    std::unique_ptr<Child> saver_;
    bool stall_is_on_disk_ = false;
    std::optional<RecorderDump> ras_dump_;
};

}  // namespace nccl_diag
