#pragma once

#include <vector>

#include "diagnose/incident.h"

namespace nccl_diag {

/// Whether the process went on after the event, to finish an init or to issue operations with no error.
bool has_survived(const Process& process, const FaultEvent& event);

/// Gathers the fault events that agents have seen, so that the rules can read them as they read a log's.
class LiveEvents {
  public:
    explicit LiveEvents(const JobView& job) : job_(job) {}

    /// The warnings about the set-up that NCCL gave to those of these ranks that have failed.
    void add_setup_warnings(const ProcRefs& ids);

    /// The errors of devices and connections that NCCL reported to these ranks after `since`.
    void add_rank_errors(const ProcRefs& ids, Moment since);

    /// What the kernel and the devices of these ranks' nodes reported after `since`.
    void add_node_errors(const ProcRefs& ids, Moment since, bool only_gpus = false);

    /// Points into this object, until the next event is added.
    EventIndex index();

  private:
    void add(FaultEvent event, RankId origin);

    const JobView& job_;
    std::vector<FaultEvent> events_;
};

}  // namespace nccl_diag
