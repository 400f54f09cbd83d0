#pragma once

#include "diagnose/live/stalls.h"

/// Whom to end, and when to end the rest. Only a stall's own ranks are ended at first, so that their script
/// or launcher can try again and another job in the same step goes on.
namespace nccl_diag {

/// The ranks that the stall holds, or that hold it up. Sorted.
std::vector<ProcessId> ranks_held_by(const JobView& job, const Stall& stall);

/// Whether nothing would be left of the step without these ranks, or only Slurm can reach some of them.
bool are_whole_step(const Evidence& evidence, const std::vector<ProcessId>& ranks);

/// When the last rank that we have ended last advanced; nothing if we have ended none.
std::optional<Moment> last_ended_stall(const Evidence& evidence);

/// Whether a task whose ranks we have ended has since started a program that got through NCCL's init.
bool has_new_attempt(const Evidence& evidence, Moment since);

/// Whether nothing in the step has advanced or worked for so long since `ended_at` that nothing will. A rank
/// that we have ended may take `time_to_die`.
bool is_rest_due(const Evidence& evidence, Moment ended_at, Seconds time_to_die);

}  // namespace nccl_diag
