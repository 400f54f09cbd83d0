#pragma once

#include "diagnose/incident.h"

namespace nccl_diag {

/// PyTorch's process group on which a rank's program is inside a call; null if that is not known.
const ProcessGroup* group_in_use(const JobView& job, ProcRef id);

/// Sorted. Empty unless the step has every one of these ranks.
ProcRefs members_of(const JobView& job, const std::vector<RankSpan>& spans);

/// PyTorch numbers its groups in the order in which a rank makes them, and a group's ranks find each other by
/// that number. This compares the numbers that these ranks hold, if one of them waits in a group that is in
/// doubt.
std::optional<GroupDisagreement> compare_groups(const JobView& job, const ProcRefs& ids);

}  // namespace nccl_diag
