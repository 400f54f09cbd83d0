#pragma once

#include "evidence/moment.h"

// The time constants of the agent, the collector and the launcher that depend on each other. The assertion
// after each group says what must hold. A constant that stands alone is in the file that uses it.
namespace nccl_diag {

/// How often an agent looks at its task and, in a small step, sends an Update, changed or not.
inline constexpr Seconds heartbeat_period = 0.5;
/// The same once none of its ranks has advanced or worked for a while.
inline constexpr Seconds idle_heartbeat_period = 1;
/// The most that an agent of a large step adds to that period. The collector adds it to the next two.
inline constexpr Seconds max_lag = 1.5;
inline constexpr Seconds overdue_after = 3.5 * heartbeat_period;
/// Once its launcher has gone, the collector stops waiting for an agent that has been silent this long.
inline constexpr Seconds silence_timeout = 6;
/// How long an overdue agent's node may leave our packets unacknowledged before it counts as unreachable.
inline constexpr Seconds unreachable_after = 3;
/// How long an agent keeps a closed communicator for certain, so that an Update carries it.
inline constexpr Seconds time_to_report = 2;
static_assert(idle_heartbeat_period + heartbeat_period < overdue_after);
static_assert(overdue_after < unreachable_after && time_to_report >= heartbeat_period + max_lag);

/// An agent or collector whose loop is this late has been stopped or starved, and so has seen nothing.
inline constexpr Seconds max_gap = 2;
/// A stopped agent or collector resumes itself after this many seconds.
inline constexpr long max_stop = 5;
/// Slurm's SIGTSTP and SIGSTOP, which suspend a step, reach all of its nodes within this time.
inline constexpr Seconds suspension_spread = 5;
static_assert(heartbeat_period < max_gap && max_gap < max_stop);
static_assert(suspension_spread <= max_stop && max_stop < silence_timeout);

/// An agent's deadlines for taking stacks and for connect tests.
inline constexpr Seconds stacks_timeout = 4;
inline constexpr Seconds connect_test_timeout = 1.5;
/// How long the collector holds a verdict back for the answers to its requests.
inline constexpr Seconds answer_wait_when_proved = 1.5;
inline constexpr Seconds answer_wait = 2.25;
inline constexpr Seconds answer_wait_for_line = stacks_timeout + 2 * heartbeat_period;
/// After this, the collector takes a request for lost and may repeat it.
inline constexpr Seconds request_timeout = 15;
/// `nccl-diag status` is answered after two samples of each rank's activity, and at the latest at the
/// timeout.
inline constexpr Seconds status_sampling = 1.25;
inline constexpr Seconds status_timeout = 15;
/// The stacks of a rank that has moved on are kept while `status` may be waiting for the other ranks'.
inline constexpr Seconds stacks_retention = 20;
static_assert(connect_test_timeout <= answer_wait_when_proved && answer_wait_when_proved < answer_wait);
static_assert(answer_wait_for_line < request_timeout && status_sampling > 2 * heartbeat_period);
static_assert(stacks_timeout < status_timeout && status_timeout < stacks_retention);

/// A profile lasts at least this long, so that it holds enough samples of stacks.
inline constexpr Seconds min_profile_time = 2;
/// `nccl-diag status --profile` is answered by then, with fewer steps if they are long.
inline constexpr Seconds asked_profile_timeout = 600;

/// When cuda-gdb is asked to detach, and when the agent stops waiting for it.
inline constexpr Seconds debugger_timeout = 15;
inline constexpr Seconds kernels_timeout = 21;
static_assert(debugger_timeout < kernels_timeout);

/// How long an agent waits for the flight recorder before SIGTERM. PyTorch polls its pipe once a second.
inline constexpr Seconds dump_timeout = 4;
/// What the collector allows the agents beyond Slurm's KillWait, before it has Slurm kill the step.
inline constexpr Seconds kill_margin = 6;
static_assert(dump_timeout + heartbeat_period < kill_margin);

/// At launch the agent checks the settings, the task may wait for that, and `run` waits for the task.
inline constexpr Seconds setup_check_timeout = 10;
inline constexpr Seconds preflight_timeout = 12;
inline constexpr Seconds task_setup_timeout = 15;
static_assert(setup_check_timeout < preflight_timeout && preflight_timeout < task_setup_timeout);

/// Once a task has exited, its agent waits this long for leftovers to die, and its parent for the agent.
inline constexpr Seconds last_kill_timeout = 1.5;
inline constexpr Seconds agent_exit_timeout = 2;
/// Once the step is over, the collector waits for the last Updates, and the launcher for the collector.
inline constexpr Seconds goodbye_timeout = 1;
inline constexpr Seconds collector_exit_timeout = 5;
static_assert(last_kill_timeout < agent_exit_timeout && goodbye_timeout + max_lag < collector_exit_timeout);

/// Either end closes a connection on which the other has not proved by then that it holds the key.
inline constexpr Seconds handshake_timeout = 10;

}  // namespace nccl_diag
