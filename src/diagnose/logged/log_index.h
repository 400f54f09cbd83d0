#pragma once

#include <span>
#include <vector>

#include "diagnose/incident.h"

namespace nccl_diag {

/// An incident that is being read from logs and dumps, with what only they have.
struct LogIndex : Incident {
    enum class Scope {
        last_run,
        survived_too,  ///< With the warnings after which their process went on.
        earlier_runs,  ///< Only their events are known.
    };

    /// Leaves out what followed a cancellation, which is an effect. It has no observations yet.
    LogIndex(const JobView& job_view, Scope scope);

    const LogEvidence& evidence;
    std::span<const CollectiveProgress> progress_reports;
    bool lines_missing = false;
};

/// The progress of one group's ranks, whose numbers can be compared.
using GroupProgress = std::vector<const CollectiveProgress*>;
std::vector<GroupProgress> groups_of(const LogIndex& log);

/// With the job-wide rank and host filled in, where the group shows them.
RankId member_of(const LogIndex& log, const CollectiveProgress& progress);

/// Whether nothing shows its rank in the group to differ from that in the job.
bool has_job_number(const CollectiveProgress* progress);

bool is_waiting(const CollectiveProgress& progress);

/// The operation that has not finished.
WaitSite site_of(const CollectiveProgress& progress);

/// Says where a process's stack is, if a file shows it.
void cite_stack(Details& details, const JobView& job, ProcRef id);

void cite_timeouts(Details& details, const EventIndex& events);

}  // namespace nccl_diag
