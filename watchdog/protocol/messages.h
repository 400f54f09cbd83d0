#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "evidence/step.h"
#include "protocol/progress.h"
#include "protocol/timing.h"

namespace nccl_diag {

/// The training steps that one of a task's ranks has made since the last Update.
struct NewSteps {
    int pid = 0;
    std::uint64_t anchor = 0;  ///< The call that parts them. When it changes, the earlier ones were no steps.
    int grade = 0;             ///< The higher, the surer it is that these are whole steps.
    bool tentative = false;    ///< They are too unsure for a slowdown to be found in them.
    std::vector<StepSpan> spans;
};

/// How many of a rank's last calls its trace holds; and how many in a brief Update.
inline constexpr std::size_t max_traced_calls = 128;
inline constexpr std::size_t max_brief_traced_calls = 2;

/// Agent to collector: the task as it is now, less what the collector already has from this connection.
/// Processes and communicators that have not changed are left out. So are a process's `environment`,
/// `call_sites`, `stacks` and `log.tail`, a track's `history` and the task's `interfaces`, `versions`,
/// `setup`, `paces`, `profiles` and `traces`, where empty means unchanged.
struct Update {
    Moment sent_at;
    int task_count = 0;  ///< In the whole step.
    Task task;
    std::vector<ProcessProgress> progress;  ///< Of processes in which nothing else has changed.
    Seconds lag = 0;                        ///< The next Update may take this much longer than a heartbeat.
    bool large = false;  ///< The step has over 1,024 ranks, so its agents report less, and less often.
    bool brief = false;  ///< See protocol/brief.h.
    /// The step is being suspended, or this agent has just woken from over 2 s in which no rank of its ran.
    bool suspended = false;
    std::uint64_t captured = 0;  ///< The last Capture that has been answered.
    bool goodbye = false;        ///< The task has ended, and this is the last message.
    NewSteps steps;
    std::uint64_t profiled = 0;  ///< The last TakeProfile that has been answered.
};

/// Collector to agent: something may be wrong, or no longer. While it is on, the agent samples activity
/// often, and sends histories, peers, connections and a port for connect tests. It disturbs no process.
struct SampleInDetail {
    bool on = false;
};

/// Collector to agent: take the stacks of the task's ranks.
struct Capture {
    std::uint64_t number = 0;
};

/// Collector to agent: connect to these, and send the results in place of any earlier ones.
struct RunConnectTests {
    std::vector<ConnectTest> targets;
};

/// Collector to agent: SIGTERM now, and SIGKILL after `kill_wait`.
struct Terminate {
    Seconds kill_wait = 0;
    /// These ranks and their descendants. With none, all that runs under the task.
    std::vector<int> pids;
    /// Keep what PyTorch's flight recorder holds. A rank that is asked for that logs an error, so it is asked
    /// only when it is about to be ended.
    bool dump_first = false;
};

/// Collector to a silent agent: needs no answer but the node's acknowledgement.
struct Ping {};

/// `nccl-diag status` to collector.
struct StatusRequest {
    bool stacks = false;
    bool profile = false;
};

struct StatusReply {
    Evidence evidence;
};

/// Collector to agent: a stall has been reported. Ask NCCL's RAS, and save its answer in the step's folder.
struct DumpRecorders {};

/// Collector to an agent of a large step: leave nothing out, for as long as SampleInDetail is on.
struct SendFullState {};

/// Collector to agent: you belong, or may belong, to another run. Disconnect, and look for its collector.
struct Reject {};

/// Collector to agent: find out which kernels hold the GPUs for which the task's ranks wait.
struct NameKernels {};

/// Collector to agent: measure the task's ranks in depth.
struct TakeProfile {
    std::uint64_t number = 0;
    int steps = 0;
    Seconds step_seconds = 0;
    Seconds slow_for = 0;  ///< How long ago the slowdown began; 0 without one.
    bool with_stacks = false;
};

/// An agent answers by then, with as many steps as there have been.
inline Seconds profile_timeout(const TakeProfile& request) {
    return min_profile_time + 2 * stacks_timeout + 1.5 * (request.steps + 4) * request.step_seconds;
}

/// `nccl-diag status --watch` to collector, which answers with a JobSummary and asks the agents for nothing.
struct SummaryRequest {};

/// A message's place in this list is its number on the wire.
using Message = std::variant<Update, SampleInDetail, Capture, RunConnectTests, Terminate, Ping, StatusRequest,
                             StatusReply, DumpRecorders, SendFullState, Reject, NameKernels, TakeProfile,
                             SummaryRequest, JobSummary>;

/// Fields in their listed order, without names: at 100,000 ranks the collector has no time for more.
std::string encode(const Message& message);

/// Throws ProtocolError.
Message decode(std::string_view bytes);

/// Changes with any field of any message, so that programs of different builds refuse each other.
std::uint32_t wire_version();

}  // namespace nccl_diag
