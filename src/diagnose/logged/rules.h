#pragma once

#include <optional>

#include "diagnose/logged/log_index.h"
#include "diagnose/logged/telling.h"

// The rules over logs and dumps. post_mortem.cpp puts them in order, so that a cause comes before its
// effects.

namespace nccl_diag::logged {

using Ruling = std::optional<Verdict>;

/// A warning that shows a fault in the set-up of the rank that gave it.
Ruling own_set_up(const LogIndex& hearing);
/// A warning that ranks are set up differently, which does not say who is the odd one.
Ruling clashing_set_up(const LogIndex& hearing);
/// The minority in a network, a release or a setting that all must share.
Ruling odd_set_up(const LogIndex& hearing);

Ruling unequal_inits(const LogIndex& hearing);
Ruling unequal_operations(const LogIndex& hearing);

Ruling failed_gpu(const LogIndex& hearing);
/// The same, unless the kernel's log has no dates and a rank raised an error that no GPU causes.
Ruling gpu_at_fault(const LogIndex& hearing);
/// NCCL's CUDA calls that failed for some reason other than the hardware.
Ruling failed_cuda_call(const LogIndex& hearing);
Ruling failed_rdma(const LogIndex& hearing);
/// Failed requests in one file and the job's end in another, with nothing to show which came first.
Ruling unordered_rdma(const LogIndex& hearing);
Ruling failed_connection(const LogIndex& hearing);
/// An init that stands still, where a node has offered an address that leads nowhere.
Ruling useless_interface(const LogIndex& hearing);
Ruling failed_node(const LogIndex& hearing);

/// An uncaught exception, or a lack of memory: no other rank can have caused it.
Ruling own_failure(const LogIndex& hearing);
/// Any other end that no complaint explains.
Ruling first_death(const LogIndex& hearing);
/// A rank that RAS has lost, or that finished while the others went on.
Ruling departed_ranks(const LogIndex& hearing);
/// Connections closed, and nothing shows whose end did it.
Ruling unseen_death(const LogIndex& hearing);

Ruling missing_ranks(const LogIndex& hearing);
/// rank-behind, rank-frozen or deadlock, from how far each rank says that it has come.
Ruling lagging_ranks(const LogIndex& hearing);
/// The few that say nothing, or whose stacks are elsewhere, while all the others wait.
Ruling silent_ranks(const LogIndex& hearing);

Ruling stalled_operation(const LogIndex& hearing);
Ruling stalled_init(const LogIndex& hearing);

/// The standings of one group's ranks, whose numbers can be compared.
using GroupProgress = std::vector<const CollectiveProgress*>;
std::vector<GroupProgress> groups_of(const LogIndex& hearing);
/// With the job-wide rank and host filled in, where the group shows them.
LineOrigin member_of(const LogIndex& hearing, const CollectiveProgress& progress);
/// Whether nothing shows its rank in the group to differ from that in the job.
bool has_job_number(const CollectiveProgress* progress);
bool is_waiting(const CollectiveProgress& progress);

/// Whether its log ends inside an init.
bool is_in_init(const Party& party);
/// Whether it has destroyed every communicator that it made.
bool has_finished(const Party& party);

}  // namespace nccl_diag::logged
