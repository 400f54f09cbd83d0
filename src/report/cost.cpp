#include "report/cost.h"

#include <algorithm>

#include "evidence/roster.h"

namespace nccl_diag {

double gpu_hours_lost(const Evidence& evidence, const Verdict& finding) {
    std::size_t gpus = 0;
    for (const Seat& seat : roster_of(evidence)) {
        // A rank that has not reached NCCL holds a GPU all the same.
        if (seat.role == Role::rank) gpus += std::max<std::size_t>(1, seat.process->log.gpus.size());
    }
    // A log need not show every rank.
    if (evidence.testimony) gpus = std::max<std::size_t>(gpus, std::max(evidence.testimony->world_size, 0));
    return static_cast<double>(gpus) * finding.stalled_for / 3600;
}

}  // namespace nccl_diag
