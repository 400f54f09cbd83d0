#pragma once

#include <optional>

#include "diagnose/incident.h"
#include "diagnose/live/stalls.h"

namespace nccl_diag {

// What the live front end finds in ledgers, stacks and /proc, in the terms of an Incident.

/// The waits that lead to these ranks, with the stall's class limited to what the chief of those waits
/// justifies.
Support support_for(const JobView& job, const Stall& stall, const ProcRefs& awaited, StallClass stall_class);

/// What a rank is doing, as a detail of the given kind.
Detail describe_rank(const JobView& job, ProcRef id, Detail::Kind kind = Detail::rank_state);

/// For a stall whose roots are alive: gives an absence, or an open wait if no rank can be named.
void observe_absence(const Stall& stall, Incident& incident);

/// For roots that are stopped, in D state or unreachable.
Absence out_of_action(const JobView& job, const Stall& stall, ProcRefs roots);

OpenWait open_wait(const JobView& job, const Stall& stall, const Wait& wait);

/// For a stall without roots. False if its waits form no cycle, or one that says nothing.
bool observe_cycle(const Stall& stall, Incident& incident);

/// For a job without a stall. Nothing if any rank works, is out of sight or may be a server that waits for
/// requests.
std::optional<StillJob> still_job(const JobView& job);

/// Adds what the first culprit is waiting for or has raised, and the advice that fits that.
void explain_culprit(const JobView& job, Verdict& verdict);

/// Whether NCCL had reported trouble with a peer or a device to it, so that its death is an effect.
bool died_after_error(const Process& process);

/// Those of `dead` whose death nothing before it explains. Alike deaths that saw no error are all named.
ProcRefs first_to_die(const JobView& job, ProcRefs dead);

Death death_in_stall(const JobView& job, const Stall& stall, const ProcRefs& first);

/// The ranks that died first, of their own doing, in a step that has ended without a stall.
ProcRefs first_fatal_deaths(const JobView& job);

/// Nothing if they brought no other rank down.
std::optional<Death> fatal_death(const JobView& job, const ProcRefs& culprits);

/// Whether these ranks failed only because Slurm, in killing the step, reached their peers first.
bool failed_by_cancellation(const JobView& job, const ProcRefs& failed);

/// Whether NCCL has handed it an error, or it has ended itself, since the job last recovered.
bool has_failed(const JobView& job, ProcRef id);

/// For ranks that failed where NCCL's log is not to be had: the setting that our own checks hold to be wrong.
std::optional<SetupFault> wrong_setting(const JobView& job, const ProcRefs& ids);

/// The differences that may keep these ranks, which are sorted, from working together.
void observe_differences(const ProcRefs& ids, Incident& incident);

/// The ranks that differ from the others in what a warning of NCCL's says that they disagree on.
void observe_clash(Reason clash, Incident& incident);

/// A note on an init that has finished but took long, with the stage that took most of it.
std::optional<Finding> slow_init(const JobView& job);

}  // namespace nccl_diag
