#pragma once

#include "diagnose/incident.h"
#include "env/compare.h"

// How ranks are set up, as the rules of src/env see it.
namespace nccl_diag {

/// Null if its agent has not checked it.
const ProcessSetup* checked_setup(const RankProcess& proc);

/// What is amiss in a process's settings: by its agent's word, or else by the variables that it is known to
/// have.
Findings own_findings(const JobView& job, ProcRef id);

/// Whether every task started with a wrong value of this variable. Rank 0 is the first to use NCCL, and so
/// the only one to fail on a setting that all have.
bool all_launched_with_wrong(const JobView& job, const std::string& variable);

/// Where these ranks differ.
Findings compare_procs(const JobView& job, const ProcRefs& ids, env::Differences which);

/// The differences that can keep these ranks from working together. Those that NCCL itself has logged, in its
/// release or its network, have the reason that takes precedence.
std::vector<SetupFault> serious_differences(const JobView& job, const ProcRefs& ids);

/// Whether a warning with this reason says that ranks differ, rather than what is wrong with the one that
/// gave it.
bool is_clash_between_ranks(Reason reason);

/// The members of each communicator that all of its ranks have entered, less those within a larger one.
std::vector<ProcRefs> whole_communicators(const JobView& job);

/// Those of `ids` that a comparison's finding names.
ProcRefs procs_named(const JobView& job, const ProcRefs& ids, const Finding& finding);

/// The line to change, if the finding has one.
Details advice_on(const Finding& finding);

}  // namespace nccl_diag
