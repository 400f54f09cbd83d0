#pragma once

#include <vector>

#include "agent/devices.h"
#include "agent/process_tree.h"

namespace nccl_diag {

/// The few of a process's connections that say most: troubled ones, listeners, and one for each peer.
std::vector<Connection> relevant_connections(std::vector<Connection> all);

/// Tells `devices` which GPUs and ports NCCL's logs name. Once a process has failed it also reads the
/// kernel's log, so that an Xid is reported no later than the death that it caused. Cheap enough for every
/// heartbeat.
void follow_devices(const ProcessTree& tree, Devices& devices, Moment now);

/// Keeps the task's processes and devices up to date, and decides how often to look at them.
class TaskMonitor {
  public:
    TaskMonitor(const AgentOptions& options, Moment now)
        : tree(options, now), waits_for_children_(options.wait_for_children), began_at_(now) {}

    ProcessTree tree;
    Devices devices;
    /// Since when the task is being sampled in detail, if it is.
    std::optional<Moment> detail_since;

    bool task_runs() {
        return tree.task().alive() || (waits_for_children_ && tree.has_remaining_processes());
    }
    bool used_nccl() const;
    /// When the agent last ran, and when it last resumed from a stop that its ranks shared.
    Moment awake_at() const { return awake_at_; }
    Moment resumed_at() const { return resumed_at_; }
    /// Whether it has so resumed since the last call.
    bool take_resumed() { return std::exchange(resumed_, false); }

    /// To be called whenever the agent wakes. True if it has not run for longer than max_gap.
    bool check_gap(Moment now);
    /// The cheap look: reads states, ledgers and logs. True if the collector should hear of it at once.
    bool refresh(Moment now, bool taking_stacks);
    /// How long the agent may sleep before its next look.
    Seconds heartbeat(Moment now) const;
    Moment refresh_due() const { return refresh_due_; }
    void set_task_status(int wait_status, Moment now);
    /// The costly look: finds the task's processes, samples the activity of those that are stalled and, in
    /// detail, lists their connections.
    void measure(Moment now);
    Moment measure_due() const { return measure_due_; }

  private:
    bool waits_for_children_;
    Moment began_at_;
    Moment awake_at_ = began_at_;
    Moment resumed_at_ = began_at_;
    bool resumed_ = false;
    Moment refresh_due_;
    Moment fast_poll_until_;
    Moment measure_due_;
};

}  // namespace nccl_diag
