#pragma once

#include <cstdint>

#include "evidence/step.h"

namespace nccl_diag::testing {

enum class Planted {
    nothing,
    late_host,
    late_gpu,
    late_node,
    late_stage,
    uneven,
    transfers,
    all_hosts,
    most_hosts
};

/// A training job, with the noise, warm-up, logging, evaluation and checkpoints of a real one.
struct TrainingJob {
    int data = 4;  ///< The sizes of its groups. Ranks are numbered by tensor, data and then pipeline.
    int tensor = 1;
    int stages = 1;
    int microbatches = 1;
    bool sharded = false;
    int ranks_per_node = 1;
    Seconds compute = 0.3;  ///< On the GPU, in one step.
    double noise = 0.02;
    int steps = 150;
    int checkpoint_every = 40;
    int evaluate_every = 33;
    int log_every = 10;
    int slow_burst = 0;  ///< A few steps, from the 50th, that take half as long again.

    Planted planted = Planted::nothing;
    int culprit = 0;
    int from_step = 70;
    double rise = 0.3;
    std::uint64_t seed = 1;

    int ranks() const { return data * tensor * stages; }
    int stage_of(int rank) const { return rank / (data * tensor); }
};

struct Outcome {
    Evidence evidence;
    Seconds usual_step = 0;
    int noticed_at = 0;  ///< The step after which a profile was first asked for; 0 for never.
};

/// Runs the job's calls through the agent's meters and the collector's store.
Outcome run_training(const TrainingJob& job);

}  // namespace nccl_diag::testing
