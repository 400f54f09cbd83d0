#pragma once

#include "diagnose/scene.h"
#include "env/compare.h"

// How ranks are set up, as the rules of src/env see it.
namespace nccl_diag {

/// Null if its agent has not checked it.
const ProcessSetup* checked_setup(const Seat& seat);

/// What is amiss in a process's settings: by its agent's word, or else by the variables that it is known to
/// have.
env::Findings own_findings(const Seat& seat);
env::Findings own_findings(const Process& process);

/// Where these ranks differ. A finding's `ranks` are job-wide.
env::Findings compare_seats(const Scene& scene, const SeatIds& ids, env::Differences which);

/// The members of each communicator that all of its ranks have entered, less those within a larger one.
std::vector<SeatIds> whole_communicators(const Scene& scene);

/// Those of `ids` that a comparison's finding names.
SeatIds seats_named(const Scene& scene, const SeatIds& ids, const env::Finding& finding);

/// "Change it: export NCCL_DEBUG=INFO", with the file and line where there is one.
std::string change_text(const env::Finding& finding);

}  // namespace nccl_diag
