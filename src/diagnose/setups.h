#pragma once

#include "diagnose/job_view.h"
#include "env/compare.h"

// How ranks are set up, as the rules of src/env see it.
namespace nccl_diag {

/// Null if its agent has not checked it.
const ProcessSetup* checked_setup(const RankProcess& proc);

/// What is amiss in a process's settings: by its agent's word, or else by the variables that it is known to
/// have.
env::Findings own_findings(const RankProcess& proc);
env::Findings own_findings(const Process& process);

/// Where these ranks differ. A finding's `ranks` are job-wide.
env::Findings compare_procs(const JobView& job, const ProcRefs& ids, env::Differences which);

/// The members of each communicator that all of its ranks have entered, less those within a larger one.
std::vector<ProcRefs> whole_communicators(const JobView& job);

/// Those of `ids` that a comparison's finding names.
ProcRefs procs_named(const JobView& job, const ProcRefs& ids, const env::Finding& finding);

/// "Change it: export NCCL_DEBUG=INFO", with the file and line where there is one.
std::string change_text(const env::Finding& finding);

}  // namespace nccl_diag
