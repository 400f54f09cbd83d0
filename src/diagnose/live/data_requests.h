#pragma once

#include "diagnose/diagnose.h"
#include "diagnose/live/stalls.h"

namespace nccl_diag {

// Taking stacks is the one thing that touches a rank, so it is asked for as late and as seldom as will do.

/// What is needed to be sure of `verdict` by the time that it is due.
void request_for_stall(const JobView& job, const Stall& stall, const Verdict& verdict,
                       DataRequests& requests);

/// What is needed to find the waits that ledgers do not show, and to notice when work turns into waiting.
void request_for_hidden_waits(const JobView& job, const Stalls& found, DataRequests& requests);

/// In a large step, has the rank's task leave nothing out, unless many are asked already.
void want_full_state(const JobView& job, ProcRef id, DataRequests& requests);

/// What shows whether anything still works in a step whose hung ranks have been ended.
void request_after_termination(const JobView& job, DataRequests& requests);

/// The stacks that show whether a communicator with a mismatch has hung.
void request_for_mismatch(const JobView& job, const CommMembers& group, DataRequests& requests);

/// For a job that stands still with no stall.
void request_for_still_job(const JobView& job, const Verdict& verdict, DataRequests& requests);

}  // namespace nccl_diag
