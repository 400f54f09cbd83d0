#include "evidence/cost.h"

#include <algorithm>

#include "evidence/roster.h"

namespace nccl_diag {

double gpu_hours_lost(const Evidence& evidence, const Verdict& finding) {
    std::size_t gpus = 0;
    for (const RankProcess& proc : roster_of(evidence)) {
        // A rank that has not reached NCCL holds a GPU all the same.
        if (proc.role == Role::rank) gpus += std::max<std::size_t>(1, proc.process->log.gpus.size());
    }
    // A log need not show every rank.
    if (evidence.log_evidence)
        gpus = std::max<std::size_t>(gpus, std::max(evidence.log_evidence->world_size, 0));
    return static_cast<double>(gpus) * finding.stalled_for / 3600;
}

}  // namespace nccl_diag
