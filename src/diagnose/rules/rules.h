#pragma once

#include <vector>

#include "diagnose/incident.h"

namespace nccl_diag::rules {

using Verdicts = std::vector<Verdict>;

/// A rule adds the verdicts that an incident supports. It need not know of other rules, since the table of
/// causes says which verdict wins, and it does not ask whether a verdict is due yet.
using Rule = void(const Incident& incident, Verdicts& verdicts);

/// For a cause that a front end gives by itself.
inline void none(const Incident& /*incident*/, Verdicts& /*verdicts*/) {}

// Several causes may name one rule.
// NOLINTBEGIN(readability-redundant-declaration)
#define CAUSE(name, id, requeue, lies_with_a_node, rule) Rule rule;
#include "evidence/causes.def"
// NOLINTEND(readability-redundant-declaration)

// What several rules share, and what the live front end asks at every turn.

/// The events of these kinds that no timeout and no lost peer explains.
Events failed_cuda_calls(const Incident& incident, std::initializer_list<FaultKind> kinds);

/// The verdict on the incident's open wait, which says only where the ranks are.
Verdict verdict_on_open_wait(const Incident& incident, const OpenWait& wait);

/// The verdict on a communicator whose ranks passed different sizes to init, or the same rank.
std::optional<Verdict> init_mismatch_in(const JobView& job, const CommMembers& group);

/// The ranks that keep arriving last. This is no stall, so the live front end asks at every turn.
std::vector<Verdict> stragglers(const JobView& job);

}  // namespace nccl_diag::rules
