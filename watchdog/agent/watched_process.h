#pragma once

#include <array>
#include <optional>
#include <vector>

#include "agent/activity.h"
#include "agent/ledger_reader.h"
#include "agent/options.h"
#include "agent/process_log.h"
#include "agent/timing_reader.h"
#include "host/processes.h"

namespace nccl_diag {

/// One process that the agent reports on, from its discovery until after its death.
class WatchedProcess {
  public:
    /// It may already have gone.
    WatchedProcess(const AgentOptions& options, int pid, Moment now, std::uint64_t oom_kills);

    Process process;  ///< Without its stacks and activity.
    std::optional<Stacks> stacks;
    ActivityMeter meter;
    std::optional<TimingReader> timing;  ///< Of its latest ledger.
    ProcessLog log;
    std::vector<int> helpers;  ///< Its descendants that are not watched themselves.
    int launcher = 0;          ///< The nearest watched ancestor.

    bool alive() const { return !process.exit; }
    bool failed() const { return process.exit && process.exit->status != 0; }
    /// Dead, with its log read and its descriptors closed.
    bool released() const { return released_; }
    int pidfd() const { return pidfd_.get(); }
    /// It has no ledger, or one that has not changed for a second.
    bool is_stalled(Moment now) const;

    void take_ledger(Descriptor file, Moment now);
    bool has_corrupt_ledger() const { return corrupt_; }

    /// Whether more is to come at once: lines of its log, or the names of its call sites.
    bool is_being_read() const { return log.behind() || (ledger_ && !ledger_->is_settled()); }

    /// As the function of that name in program_reader.h.
    std::unique_ptr<Child> start_reading_groups(Seconds timeout) const;

    /// Reads its run state, or how it ended. `oom_kills` must have been read just before. True if it has
    /// just been found dead.
    bool read_state(Moment now, std::uint64_t oom_kills, bool being_captured);

    /// How it ended, from its parent.
    void set_wait_status(int status, Moment now, std::uint64_t oom_kills);

    struct Changes {
        bool init_began = false;
        bool logged = false;
    };
    /// Brings it up to date from its ledger and its log.
    Changes refresh(Moment now, bool detail);

    /// Whether it has used the CPU for a good part of the time since the agent last looked at it.
    bool ran_during(Seconds gap) const;
    /// Neither this process nor the agent has run for a while, so the pause must not count as observed.
    void interrupt(Moment now);

    /// The process as it is reported, without its stacks.
    Process evidence() const;

  private:
    void note_exec(const ProcessStat& stat);
    void note_state(char letter, Moment now);
    void retire_ledger(Moment now);
    void read_log();
    void finish_after_exit(Moment now);

    Descriptor pidfd_;
    std::optional<Seconds> started_;
    std::uint64_t stack_base_ = 0;
    Seconds main_thread_cpu_ = 0;
    std::optional<Moment> in_kernel_since_;
    /// The cgroup's OOM kills at the last two looks that found it alive. A victim may take a moment to exit.
    std::array<std::uint64_t, 2> oom_kills_;
    std::optional<LedgerReader> ledger_;
    GpuCallMeter gpu_calls_;
    std::vector<Communicator> retired_;  ///< The communicators of the programs that it ran before an exec.
    std::uint32_t serial_offset_ = 0;
    bool released_ = false;
    bool corrupt_ = false;
};

}  // namespace nccl_diag
