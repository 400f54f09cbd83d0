#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// How often an agent reports, changed or not.
inline constexpr Seconds heartbeat_period = 0.5;

/// Agent to collector: the task as it is now, less what the collector already has from this connection.
/// Processes and communicators that have not changed are left out. So are a process's `environment`, `stacks`
/// and `log.tail`, a track's `history` and the task's `interfaces` and `setup`, where empty means unchanged.
struct Update {
    Moment sent_at;
    int task_count = 0;  ///< In the whole step.
    Task task;
    /// The step is being suspended, or this agent has just woken from not running for over 2 s.
    bool suspended = false;
    std::uint64_t captured = 0;  ///< The last Capture that has been answered.
    bool goodbye = false;        ///< The task has ended, and this is the last message.
};

/// Collector to agent: something may be wrong, or no longer. While it is on, the agent samples activity
/// closely, and sends histories, peers, connections and a port for reach tests. It disturbs no process.
struct Attention {
    bool on = false;
};

/// Collector to agent: take the stacks of the task's ranks.
struct Capture {
    std::uint64_t number = 0;
};

/// Collector to agent: try these, and send the results in place of any earlier ones.
struct Reach {
    std::vector<ReachTest> targets;
};

/// Collector to agent: SIGTERM for all under the task, and SIGKILL after `kill_wait`.
struct End {
    Seconds kill_wait = 0;
};

/// Collector to a silent agent: needs no answer but the node's acknowledgement.
struct Ping {};

/// `nccl-diag status` to collector.
struct StatusRequest {
    bool stacks = false;
};

struct StatusReply {
    Evidence evidence;
};

/// Collector to agent: a stall has been told. Ask PyTorch's flight recorder and NCCL's RAS, and keep what
/// they say in the step's folder.
struct Consult {};

/// A message's place in this list is its number on the wire: only append.
using Message =
    std::variant<Update, Attention, Capture, Reach, End, Ping, StatusRequest, StatusReply, Consult>;

}  // namespace nccl_diag
