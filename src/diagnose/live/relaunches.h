#pragma once

#include <optional>

#include "diagnose/job_view.h"

// A task may run several programs in turn: stages of a script, or a launcher's restarts.
namespace nccl_diag {

/// Whom an init waits for in a rank's place: the rank, or once its program has ended, the script that may
/// start another, or a worker for which that script still waits.
ProcRef or_its_script(const JobView& job, ProcRef id);

/// The program that a task's own process last ran, if that has ended.
const Process* last_program_of(const RankProcess& proc);

/// When a program that took a member's place entered init, provided that no member still waits in the group.
std::optional<Moment> relaunched_at(const JobView& job, const CommMembers& group);

}  // namespace nccl_diag
