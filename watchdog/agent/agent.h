#pragma once

#include "agent/capture.h"
#include "agent/collector_link.h"
#include "agent/connect_test.h"
#include "agent/delta.h"
#include "agent/kernel_namer.h"
#include "agent/local_evidence.h"
#include "agent/profile_taker.h"
#include "agent/report_schedule.h"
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
    void turn(Moment latest);
    void turn_until(const std::function<bool()>& done, Seconds timeout);
    void read_exit_status(Moment now);
    void refresh(Moment now);
    void exchange_messages(const PollSet& polled, Moment now);
    void handle(Message& message, Moment now);
    void set_detail(bool on, Moment now);
    void terminate_if_requested(Moment now);
    void save_stall_locally(Moment now);
    Evidence local_evidence(bool over) const;
    void add_timing(Update& update);
    void publish(bool goodbye);
    void finish();

    /// What is known of the present connection to the collector.
    struct LinkState {
        int number = 0;  ///< 0 until there has been one.
        Delta delta;
        bool setup_unsent = true;
        bool profiles_unsent = true;
        bool traces_unsent = false;
    };

    AgentOptions options_;
    Signals signals_;
    SelfResumeTimer resume_timer_;
    Moment began_at_ = clock_now();
    SetupCheck setup_check_{options_};
    TaskMonitor monitor_{options_, began_at_};
    Capturer capturer_{monitor_};
    KernelNamer kernel_namer_{monitor_.tree};
    ProfileTaker profile_taker_{monitor_.tree};
    ConnectTester connect_tester_;
    Terminator terminator_{monitor_.tree};
    LocalSaver saver_{options_};
    std::unique_ptr<Child> ras_dump_;
    Task task_;  ///< Without its processes, events and setup.

    Descriptor exit_socket_{options_.exit_fd};  ///< The task's parent sends the task's wait status on it.
    bool awaits_exit_status_ = static_cast<bool>(exit_socket_);

    CollectorLink link_{options_.collector, options_.key, options_.task};
    LinkState connection_;
    ReportSchedule schedule_{options_.task_count};
    Moment heartbeat_at_;
    bool urgent_ = false;      ///< The next Update must not wait for the schedule.
    bool full_state_ = false;  ///< The collector has sent SendFullState.
    bool said_goodbye_ = false;
    bool gave_up_ = false;  ///< A ledger is corrupt, so nothing more is reported or saved.
};

}  // namespace nccl_diag
