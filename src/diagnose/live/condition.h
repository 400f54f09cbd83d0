#pragma once

#include <optional>
#include <string>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// What a rank is doing, apart from NCCL.
enum class Condition { dead, unreachable, stopped, in_kernel, working, unmeasured, unseen, idle };

Condition condition_of(const JobView& job, ProcRef id);

/// Dead, stopped or out of sight: it may hold up an operation that it has entered.
bool is_out_of_action(const JobView& job, ProcRef id);

/// Whether an operation has been handed to the GPU, which has not begun it.
bool has_queued(const Communicator& comm);

/// The GPU is asked only along with the stacks, so its answer holds until they are taken again.
bool gpu_is_busy(const Process& process);

/// The last work seen since its ledger stood still.
std::optional<Moment> last_work(const Process& process);

/// For how long a rank in action has been seen to do no work; 0 if it has not.
Seconds resting_for(const JobView& job, ProcRef id);

/// Whether the only sign of work is CPU time, which a stack may yet show to be spinning.
bool may_be_spinning(const JobView& job, ProcRef id);

/// Its stacks, if they were taken since its ledger stood still.
const Stacks* present_stacks(const Process& process);

/// The leading thread of those stacks, or null.
const ThreadStack* present_thread(const Process& process);

/// The wait that holds its leading thread. Nothing if its stacks are not known.
std::optional<KnownWait> present_wait(const Process& process);

/// Whether a thread is held in NCCL or waits for the GPU. Nothing if that is not known.
std::optional<bool> is_blocked(const Process& process);

/// Whether it asks its GPU again and again, and so may stop waiting at a timeout of its own.
bool polls(const Process& process);

/// Whether it is known to wait for its GPU, held in a call or polling.
bool waits_for_gpu(const JobView& job, ProcRef id);

/// Whether its program sleeps, or waits for input, without asking its GPU.
bool sleeps(const Process& process);

/// Whether a waiter may leave its wait by itself: it is not held in a call, or its job knows how to recover.
bool can_get_out(const Process& process);

/// The wait in Gloo, MPI or a store that has held it since its stacks were taken, if any.
KnownWait library_wait(const JobView& job, ProcRef id);

/// Whether its program waits for a client, itself or through one of its threads or child processes.
bool serves_requests(const Process& process);
/// The same, or it waits for its standard input or for any of several descriptors, as servers also do.
bool may_wait_for_input(const Process& process);

/// The kernel that its GPU was found to run, unless that runs one of NCCL's. Empty if there is none.
std::string own_kernel(const Process& process);

/// Whether its GPU is held by something other than NCCL: a kernel, a host function, or a wait that runs no
/// kernel.
bool holds_own_gpu(const Process& process);

/// Where it is in the user's code; empty if unknown.
std::string present_place(const Process& process);

Doing doing_of(const JobView& job, ProcRef id);

}  // namespace nccl_diag
